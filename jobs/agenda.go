package jobs

import (
	"container/heap"
	"time"
)

// agenda is a heap of lines, by when each must be planned next.
type agenda []*line

// set moves a line to when. The zero time takes it off.
func (a *agenda) set(l *line, when time.Time) {
	l.wakeAt = when
	switch {
	case l.index < 0 && !when.IsZero():
		heap.Push(a, l)
	case l.index >= 0 && when.IsZero():
		heap.Remove(a, l.index)
	case l.index >= 0:
		heap.Fix(a, l.index)
	}
}

// first returns the earliest line, or nil if none is due by then.
func (a *agenda) first(by time.Time) *line {
	if len(*a) == 0 || (*a)[0].wakeAt.After(by) {
		return nil
	}
	return (*a)[0]
}

func (a *agenda) Len() int           { return len(*a) }
func (a *agenda) Less(i, j int) bool { return (*a)[i].wakeAt.Before((*a)[j].wakeAt) }

func (a *agenda) Swap(i, j int) {
	h := *a
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (a *agenda) Push(x any) {
	l := x.(*line)
	l.index = len(*a)
	*a = append(*a, l)
}

func (a *agenda) Pop() any {
	h := *a
	l := h[len(h)-1]
	h[len(h)-1], *a, l.index = nil, h[:len(h)-1], -1
	return l
}
