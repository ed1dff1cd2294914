package main

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// benchmark is one piece of work, done by warren and by others.
type benchmark struct {
	name          string   // family/case
	about         string   // one line
	metrics       []string // what each run measures, with its unit; less is always better
	maxRounds     int      // for slow work; zero: no limit
	needsRabbitMQ bool
	contenders    []contender // the first is the one that is judged
}

type contender struct {
	name string
	// run does the work once, panics unless all of it was done, and returns one
	// figure for each metric.
	run func() []float64
	// atMost is the target for each metric: the first contender's figure over
	// this one's, or with no other contender the figure itself. Zero or absent is
	// no target.
	atMost []float64
}

func (c contender) target(metric int) float64 {
	if metric < len(c.atMost) {
		return c.atMost[metric]
	}
	return 0
}

var benchmarks []benchmark

func register(b ...benchmark) { benchmarks = append(benchmarks, b...) }

func (b benchmark) family() string {
	family, _, _ := strings.Cut(b.name, "/")
	return family
}

// measure runs the contenders in turn, so that a noisy spell hits them all.
func (b benchmark) measure(who *regexp.Regexp) (rows []comparison) {
	contenders := slices.DeleteFunc(slices.Clone(b.contenders), func(c contender) bool { return !who.MatchString(c.name) })
	runs := make([][][]float64, len(contenders))
	for range min(*rounds, cmp.Or(b.maxRounds, *rounds)) {
		for i, c := range contenders {
			liveBytes()
			runs[i] = append(runs[i], c.run())
		}
	}
	for m, metric := range b.metrics {
		figure := func(i int) float64 {
			var all []float64
			for _, run := range runs[i] {
				all = append(all, run[m])
			}
			return percentile(all, 50)
		}
		if len(contenders) == 1 {
			row := comparison{work: b.name, metric: metric, ours: figure(0)}
			if len(b.contenders) == 1 {
				row.atMost = contenders[0].target(m)
			}
			rows = append(rows, row)
		}
		for i := 1; i < len(contenders); i++ {
			peer := contenders[i]
			rows = append(rows, comparison{work: b.name, metric: metric, ours: figure(0), peer: peer.name, theirs: figure(i), atMost: peer.target(m)})
		}
	}
	return rows
}

// comparison is one row of the table.
type comparison struct {
	work, metric, peer   string
	ours, theirs, atMost float64
}

const tableHead = "| Work | Measure | warren | Beside | Theirs | Ratio | Target |\n|---|---|--:|---|--:|--:|---|\n"

func (c comparison) String() string {
	var theirs, ratio, target string
	if c.peer != "" {
		theirs = figure(c.theirs)
	}
	if c.theirs > 0 {
		ratio = figure(c.ours / c.theirs)
	}
	if c.atMost > 0 {
		target = "≤ " + figure(c.atMost) + ", met"
		if c.peer == "" && c.ours > c.atMost || c.peer != "" && c.ours > c.atMost*c.theirs {
			target = "≤ " + figure(c.atMost) + ", **missed**"
		}
	}
	return fmt.Sprintf("| %s | %s | %s | %s | %s | %s | %s |", c.work, c.metric, figure(c.ours), c.peer, theirs, ratio, target)
}

// figure shows three significant digits, which is more than a noisy machine has.
func figure(x float64) string {
	rounded := must(strconv.ParseFloat(strconv.FormatFloat(x, 'g', 3, 64), 64))
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}
