//go:build flux

package flux

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
)

// Rank names a broker.
type Rank uint32

// Nearest is the first broker that has the service, from the local one upwards.
const Nearest Rank = math.MaxUint32

// Call is a request in flight. It must end with one Wait or Abandon.
type Call struct {
	conn *Conn
	tag  uint32
	// answer is closed if the connection ends first.
	answer chan *Message
}

// Start sends a request without waiting. It does not keep payload.
func (c *Conn) Start(rank Rank, topic string, payload []byte) (*Call, error) {
	call := &Call{conn: c, answer: make(chan *Message, 1)}
	c.mu.Lock()
	defer c.mu.Unlock()
	for call.tag == 0 || c.calls[call.tag] != nil {
		c.lastTag++
		call.tag = c.lastTag
	}
	msg, err := newRequest(rank, topic, call.tag, payload)
	if err == nil {
		err = c.send(msg)
	}
	if err != nil {
		return nil, err
	}
	c.calls[call.tag] = call
	return call, nil
}

// answer takes over a response. The caller holds mu.
func (c *Conn) answer(tag uint32, response *Message) {
	if call := c.calls[tag]; call != nil {
		delete(c.calls, tag)
		call.answer <- response
	} else {
		response.Free()
	}
}

// Wait returns the response. A service's error wraps its errno.
func (call *Call) Wait(ctx context.Context) (*Message, error) {
	select {
	case response, ok := <-call.answer:
		if !ok {
			return nil, call.conn.Err()
		}
		if err := response.failure(); err != nil {
			response.Free()
			return nil, err
		}
		return response, nil
	case <-ctx.Done():
		call.Abandon()
		return nil, ctx.Err()
	}
}

// Abandon drops the response, whenever it comes.
func (call *Call) Abandon() {
	call.conn.mu.Lock()
	defer call.conn.mu.Unlock()
	delete(call.conn.calls, call.tag)
	select {
	case response := <-call.answer:
		response.Free()
	default:
	}
}

// Notify sends a request that has no response.
func (c *Conn) Notify(rank Rank, topic string, payload []byte) error {
	msg, err := newRequest(rank, topic, 0, payload)
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.send(msg)
}

// Ask sends a request and waits for its response.
func (c *Conn) Ask(ctx context.Context, rank Rank, topic string, payload []byte) (*Message, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	call, err := c.Start(rank, topic, payload)
	if err != nil {
		return nil, err
	}
	return call.Wait(ctx)
}

// AskJSON is Ask with JSON both ways. A nil result ignores the response.
func (c *Conn) AskJSON(ctx context.Context, rank Rank, topic string, request, result any) error {
	payload, err := json.Marshal(request)
	if err != nil {
		return err
	}
	response, err := c.Ask(ctx, rank, topic, append(payload, 0))
	if err == nil && result != nil {
		err = response.Decode(result)
	}
	response.Free()
	if err != nil {
		return fmt.Errorf("%s: %w", topic, err)
	}
	return nil
}

// Subscribe sends the listener every later event whose topic starts with prefix.
func (c *Conn) Subscribe(ctx context.Context, prefix string) error {
	return c.AskJSON(ctx, Nearest, "event.subscribe", map[string]string{"topic": prefix}, nil)
}

// Unsubscribe undoes one Subscribe, without waiting.
func (c *Conn) Unsubscribe(prefix string) {
	payload, _ := json.Marshal(map[string]string{"topic": prefix})
	if call, err := c.Start(Nearest, "event.unsubscribe", append(payload, 0)); err == nil {
		call.Abandon()
	}
}

// Register sends the listener this rank's requests for a service, until Close.
func (c *Conn) Register(ctx context.Context, service string) error {
	return c.AskJSON(ctx, Nearest, "service.add", map[string]string{"service": service}, nil)
}

// Attribute returns one of the local broker's attributes.
func (c *Conn) Attribute(ctx context.Context, name string) (string, error) {
	var result struct{ Value string }
	err := c.AskJSON(ctx, Nearest, "attr.get", map[string]string{"name": name}, &result)
	return result.Value, err
}
