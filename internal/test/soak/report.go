//go:build linux

package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	// Memory is flat if the last fifth of the run takes at most this much more than
	// the second. The first is for warming up.
	growthPercent = 15
	// A shorter run has not warmed up by its second fifth.
	shortestForMemory = 2 * time.Minute
)

// report is what a soak saw.
type report struct {
	counts
	visits        map[string]int
	before, after sample
	during        []sample
	faults        error
}

// part returns the median of the ith of n parts of the run, and its peak memory.
func (r report) part(i, n int) (median sample, peak int) {
	part := r.during[i*len(r.during)/n : (i+1)*len(r.during)/n]
	if len(part) == 0 {
		return sample{}, 0
	}
	var memory, files []int
	for _, s := range part {
		memory, files = append(memory, s.memory), append(files, s.files)
	}
	slices.Sort(memory)
	slices.Sort(files)
	return sample{part[len(part)-1].at, memory[len(part)/2], files[len(part)/2]}, slices.Max(memory)
}

func (r report) verdict() error {
	errs := []error{r.faults}
	if r.confirmed == 0 {
		errs = append(errs, errors.New("no message was confirmed"))
	}
	if r.missing > 0 {
		errs = append(errs, fmt.Errorf("%d confirmed messages were lost", r.missing))
	}
	if r.after.files > r.before.files {
		errs = append(errs, fmt.Errorf("%d files stayed open", r.after.files-r.before.files))
	}
	early, _ := r.part(1, 5)
	late, _ := r.part(4, 5)
	if late.at >= shortestForMemory && late.memory-early.memory > early.memory/100*growthPercent {
		errs = append(errs, fmt.Errorf("memory grew from %d to %d MiB", early.memory>>20, late.memory>>20))
	}
	return errors.Join(errs...)
}

func (r report) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%8s %12s %12s %12s\n", "until", "median MiB", "peak MiB", "open files")
	for i := range 10 {
		median, peak := r.part(i, 10)
		fmt.Fprintf(&b, "%8s %12d %12d %12d\n", median.at.Round(time.Second), median.memory>>20, peak>>20, median.files)
	}
	fmt.Fprintf(&b, "open files: %d before, %d after\nconnections:", r.before.files, r.after.files)
	total := 0
	for _, role := range roles {
		fmt.Fprintf(&b, " %s %d,", role.name, r.visits[role.name])
		total += r.visits[role.name]
	}
	fmt.Fprintf(&b, " in all %d\nmessages: published %d, confirmed %d, handled %d, redelivered %d, lost %d\n",
		total, r.published, r.confirmed, r.handled, r.redelivered, r.missing)
	return b.String()
}
