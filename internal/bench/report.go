package bench

import (
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"
)

// reportVersion is that of the JSON format.
const reportVersion = 1

// Report holds what a run measured.
type Report struct {
	Version int `json:"version"`
	// Machine describes the one that the command ran on.
	Machine string   `json:"machine"`
	Dir     string   `json:"dir"`
	Repeat  int      `json:"repeat"`
	Results []Result `json:"results"`
	// LeftOut says which rows could not run here, and why.
	LeftOut string `json:"left_out,omitempty"`
}

// Result is one row on one setup.
type Result struct {
	Row  string `json:"row"`
	Work string `json:"work"`
	Setup
	// Count and Bytes are the number and size of files, ranges or opens.
	Count int   `json:"count"`
	Bytes int64 `json:"bytes"`
	// Seconds and RawSeconds hold each round that was completed.
	Seconds    []float64 `json:"seconds"`
	RawSeconds []float64 `json:"raw_seconds"`
	// TimesRaw is the best round over the best raw round, and WorstTimesRaw
	// the worst over the same. Both are zero after an Error.
	TimesRaw      float64 `json:"times_raw,omitempty"`
	WorstTimesRaw float64 `json:"worst_times_raw,omitempty"`
	// Files is the number that the whole group publishes in a round of the group
	// row. FilesPerSecond and RawFilesPerSecond are its best rounds' rates.
	Files             int     `json:"files,omitempty"`
	FilesPerSecond    float64 `json:"files_per_second,omitempty"`
	RawFilesPerSecond float64 `json:"raw_files_per_second,omitempty"`
	// Speedup is the best round of LLNL's DYAD, in any mode, over this one's.
	Speedup float64 `json:"speedup,omitempty"`
	Error   string  `json:"error,omitempty"`
}

func newReport(options Options) Report {
	machine := fmt.Sprintf("%d cores", runtime.NumCPU())
	info, _ := os.ReadFile("/proc/cpuinfo")
	for line := range strings.Lines(string(info)) {
		if name, model, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == "model name" {
			machine += " of " + strings.TrimSpace(model)
			break
		}
	}
	return Report{Version: reportVersion, Machine: machine, Dir: options.Dir, Repeat: options.Repeat}
}

func (r *Report) add(result Result) {
	if result.Error == "" {
		raw := slices.Min(result.RawSeconds)
		result.TimesRaw, result.WorstTimesRaw = slices.Min(result.Seconds)/raw, slices.Max(result.Seconds)/raw
		result.FilesPerSecond, result.RawFilesPerSecond = float64(result.Files)/slices.Min(result.Seconds), float64(result.Files)/raw
	}
	// Peers come after the setups that they are compared with.
	for i := range r.Results {
		ours := &r.Results[i]
		if result.Peer == "" || ours.Peer != "" || ours.Work != result.Work || ours.Error+result.Error != "" {
			continue
		}
		if speedup := slices.Min(result.Seconds) / slices.Min(ours.Seconds); ours.Speedup == 0 || speedup < ours.Speedup {
			ours.Speedup = speedup
		}
	}
	r.Results = append(r.Results, result)
}

// Failures counts the results of this DYAD that have an Error.
func (r Report) Failures() (count int) {
	for _, result := range r.Results {
		if result.Error != "" && result.Peer == "" {
			count++
		}
	}
	return count
}

func (r Report) caption() string {
	return fmt.Sprintf("Best of %d, on %s, in %s", r.Repeat, r.Machine, r.Dir)
}

// WriteTable prints the report for people.
func (r Report) WriteTable(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "WORK\tSETUP\tEACH\tRAW\t× RAW\tWORST\tAGAINST PEER")
	var last string
	var rates, failures []string
	for _, result := range r.Results {
		work := result.Work
		if work == last {
			work = ""
		}
		last = result.Work
		if result.Error != "" {
			failures = append(failures, fmt.Sprintf("%s, %s: %s", result.Row, result.label(), result.Error))
			fmt.Fprintf(table, "%s\t%s\tfailed\t\t\t\t\n", work, result.label())
			continue
		}
		if result.Files > 0 {
			rates = append(rates, fmt.Sprintf("%s, %s: %.0f files a second (raw: %.0f)",
				result.Row, result.label(), result.FilesPerSecond, result.RawFilesPerSecond))
		}
		var speedup string
		if result.Speedup > 0 {
			speedup = fmt.Sprintf("%.1f× as fast", result.Speedup)
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%.2f\t%.2f\t%s\n", work, result.label(),
			result.each(result.Seconds), result.each(result.RawSeconds), result.TimesRaw, result.WorstTimesRaw, speedup)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if r.LeftOut != "" {
		failures = append(failures, r.LeftOut)
	}
	_, err := fmt.Fprintf(out, "\n%s\n", strings.Join(slices.Concat(rates, failures, []string{r.caption() + "."}), "\n"))
	return err
}

// each formats the best round's time for one file.
func (r Result) each(rounds []float64) string {
	seconds := slices.Min(rounds) / float64(r.Count)
	switch {
	case seconds < 0.9995e-3:
		return fmt.Sprintf("%.3g µs", seconds*1e6)
	case seconds < 0.9995:
		return fmt.Sprintf("%.3g ms", seconds*1e3)
	}
	return fmt.Sprintf("%.2f s", seconds)
}
