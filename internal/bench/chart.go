package bench

import (
	"fmt"
	"html"
	"io"
	"math"
	"strings"
)

// The chart's measures, in pixels.
const (
	chartWidth = 760
	barsLeft   = 190
	barsWidth  = 500
	lineHeight = 17
	chartTop   = 66
)

func (s Setup) colour() string {
	switch {
	case s.Peer != "":
		return "#999"
	case s.Catalog == Flux:
		return "#e69f00"
	}
	return "#0072b2"
}

// WriteChart draws each result as a bar of its multiple of the raw time, on a
// logarithmic scale, with a whisker to its worst round.
func (r Report) WriteChart(out io.Writer) error {
	low, high := 0.5, 2.0
	for _, result := range r.Results {
		for result.Error == "" && result.TimesRaw <= low && low > 0 {
			low /= 2
		}
		high = max(high, result.WorstTimesRaw)
	}
	place := func(ratio float64) float64 { return barsLeft + barsWidth*math.Log(ratio/low)/math.Log(high/low) }

	var bars, grid strings.Builder
	text := func(to io.Writer, x float64, y int, attributes, words string) {
		fmt.Fprintf(to, "<text x=\"%.0f\" y=\"%d\" %s>%s</text>\n", x, y, attributes, html.EscapeString(words))
	}
	y, last := chartTop, ""
	for _, result := range r.Results {
		if result.Work != last {
			y, last = y+lineHeight+6, result.Work
			text(&bars, 10, y, `font-weight="bold"`, result.Work)
		}
		y += lineHeight
		text(&bars, barsLeft-8, y, `text-anchor="end"`, result.label())
		if result.Error != "" {
			text(&bars, barsLeft, y, "", "failed")
			continue
		}
		best, worst := place(result.TimesRaw), place(result.WorstTimesRaw)
		fmt.Fprintf(&bars, `<rect x="%d" y="%d" width="%.1f" height="12" fill="%s"/>`, barsLeft, y-10, best-barsLeft, result.colour())
		fmt.Fprintf(&bars, `<path d="M%.1f %dH%.1fv-3v6" stroke="#333" fill="none"/>`, best, y-4, worst)
		text(&bars, worst+6, y, "", fmt.Sprintf("%.2f×", result.TimesRaw))
	}
	for tick := 1.0; tick <= high; tick *= 2 {
		fmt.Fprintf(&grid, `<path d="M%.1f %dV%d" stroke="#ddd"/>`, place(tick), chartTop+4, y+6)
		text(&grid, place(tick), chartTop, `text-anchor="middle" fill="#555"`, fmt.Sprintf("%g×", tick))
	}
	text(&grid, 10, 22, `font-size="15" font-weight="bold"`, "Time as a multiple of the raw time (shorter is better)")
	text(&grid, 10, 40, `fill="#555"`, r.caption()+"; whiskers reach the worst round")
	_, err := fmt.Fprintf(out, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
%s%s</svg>
`, chartWidth, y+lineHeight, &grid, &bars)
	return err
}
