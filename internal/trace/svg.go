package trace

import (
	"bufio"
	"fmt"
	"html"
	"io"
	"math"
	"slices"

	"dyad/internal/text"
)

const (
	// The measures of the picture, in pixels.
	pictureWidth, plotLeft, plotWidth = 960, 190, 750
	plotTop, laneHeight, trackGap     = 56, 16, 10
	// A picture stays readable, and small, by showing no more than this. The last lane takes the bars of all below it.
	maxLanes, maxTracks, maxArrows = 4, 64, 100
	maxLabel                       = 26
)

// colours can be told apart with any common colour blindness.
var colours = [kinds]string{"#0072b2", "#000000", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"}

type picture struct {
	*layout
	out  *bufio.Writer
	tops map[*track]int
}

func (p *picture) printf(format string, args ...any) { fmt.Fprintf(p.out, format+"\n", args...) }

func (p *picture) x(ticks int64) float64 {
	return plotLeft + plotWidth*float64(ticks)/float64(max(p.length, 1))
}

func (p *picture) y(b *bar) int { return p.tops[b.track] + min(b.lane, maxLanes-1)*laneHeight }

// WriteSVG draws the Timeline.
func (t *Timeline) WriteSVG(w io.Writer) error {
	p := picture{t.layout(), bufio.NewWriter(w), map[*track]int{}}
	shown, bottom, notes := p.tracks[:min(len(p.tracks), maxTracks)], plotTop, t.Gaps()
	for _, k := range shown {
		p.tops[k], bottom = bottom, bottom+min(k.lanes, maxLanes)*laneHeight+trackGap
	}
	if notes = notes[:min(len(notes), maxTracks)]; len(shown) < len(p.tracks) || len(p.released) > maxArrows {
		notes = append(notes, fmt.Sprintf("This shows up to %d programs, and arrows to the %d longest waits. The JSON form has all.", maxTracks, maxArrows))
	}
	p.printf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12">`,
		pictureWidth, bottom+(len(notes)+1)*laneHeight)
	p.printf(`<marker id="tip" viewBox="0 0 6 6" refX="6" refY="3" markerWidth="6" markerHeight="6" orient="auto"><path d="M0 0L6 3L0 6z" fill="#444"/></marker>`)
	p.printf(`<rect width="100%%" height="100%%" fill="white"/>`)
	p.drawLegend()
	p.drawAxis(bottom)
	for _, k := range shown {
		p.drawTrack(k)
	}
	p.drawArrows()
	for i, note := range notes {
		p.printf(`<text x="8" y="%d">%s</text>`, bottom+(i+1)*laneHeight, html.EscapeString(text.Name(note)))
	}
	p.printf(`</svg>`)
	return p.out.Flush()
}

func (p *picture) drawLegend() {
	x := plotLeft
	for kind := range kinds {
		if slices.ContainsFunc(p.tracks, func(k *track) bool { return slices.ContainsFunc(k.bars, func(b *bar) bool { return b.Kind == kind }) }) {
			p.printf(`<rect x="%d" y="9" width="12" height="12" fill="%s"/><text x="%d" y="19">%v</text>`, x, colours[kind], x+17, kind)
			x += 90
		}
	}
}

// drawAxis marks round times, from four to ten of them.
func (p *picture) drawAxis(bottom int) {
	step := int64(math.Pow10(int(math.Log10(float64(max(p.length, 10))))))
	if p.length < 2*step {
		step /= 5
	} else if p.length < 4*step {
		step /= 2
	}
	for at := int64(0); at <= p.length; at += step {
		p.printf(`<path d="M%.1f %dV%d" stroke="#ddd"/><text x="%.1[1]f" y="%[4]d" text-anchor="middle" fill="#555">%[5]g s</text>`,
			p.x(at), plotTop-8, bottom, plotTop-13, float64(at)/1e6)
	}
}

// drawTrack joins the bars of one kind that are less than a pixel apart.
func (p *picture) drawTrack(k *track) {
	label := []rune("node " + p.nodeOf(k) + ": " + k.label())
	if len(label) > maxLabel {
		label = append(label[:maxLabel-1], '…')
	}
	p.printf(`<text x="8" y="%d">%s</text>`, p.tops[k]+laneHeight-5, html.EscapeString(string(label)))
	type run struct {
		first      *bar
		end, count int64
	}
	var runs []*run
	var latest [maxLanes][kinds]*run
	for _, b := range k.bars {
		r := &latest[min(b.lane, maxLanes-1)][b.Kind]
		if *r == nil || p.x(b.start) > max(p.x((*r).end), p.x((*r).first.start)+1)+0.5 {
			*r = &run{first: b}
			runs = append(runs, *r)
		}
		(*r).end, (*r).count = max((*r).end, b.end), (*r).count+1
	}
	// Short bars go on top, or a long neighbour would hide them.
	slices.SortStableFunc(runs, func(a, b *run) int { return int((b.end - b.first.start) - (a.end - a.first.start)) })
	for _, r := range runs {
		title := r.first.label()
		if r.count > 1 {
			title += fmt.Sprintf(" and %d more", r.count-1)
		}
		p.printf(`<rect x="%.1f" y="%d" width="%.1f" height="%d" fill="%s"><title>%s, %s</title></rect>`, p.x(r.first.start), p.y(r.first),
			max(p.x(r.end)-p.x(r.first.start), 1), laneHeight-2, colours[r.first.Kind], html.EscapeString(title), ticksInWords(r.end-r.first.start))
	}
}

func (p *picture) drawArrows() {
	for _, b := range longestOf(p.released, maxArrows) {
		if p.tops[b.track] == 0 || p.tops[b.releasedBy.track] == 0 {
			continue
		}
		from, to := p.y(b.releasedBy), p.y(b)
		if from < to {
			from += laneHeight - 2
		} else {
			to += laneHeight - 2
		}
		p.printf(`<path d="M%.1f %dL%.1f %d" stroke="#444" stroke-width="0.8" marker-end="url(#tip)"/>`, p.x(b.releasedBy.end), from, p.x(b.end), to)
	}
}
