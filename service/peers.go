package service

import (
	"cmp"
	"context"

	"dyad/client/fetch"
	"dyad/internal/mirror"
	"dyad/internal/peer"
	"dyad/internal/request"
	"dyad/service/internal/store"
)

// peers is the store.Peers of a Service.
type peers struct{ fetcher *fetch.Fetcher }

func (p peers) CatchUp(ctx context.Context, node, namespace string, endLeases bool) (down bool, err error) {
	req := peer.Request{Op: peer.CatchUp, Namespace: namespace, ID: request.ID(ctx)}
	if endLeases {
		req.Flags = peer.EndLeases
	}
	answer, err := p.fetcher.Router.Control(ctx, node, &req)
	return peer.IsDown(err), cmp.Or(err, answer.Err())
}

func (p peers) Fetch(sp *store.Space, e mirror.Entry, progress *request.Progress) *fetch.File {
	consumer := fetch.Consumer{Fetcher: p.fetcher, Namespace: sp.Namespace, Catalog: sp, Prefix: true}
	return consumer.File(e, progress)
}
