package cron

import "math/bits"

// A set holds numbers from 0 to 63.
type set uint64

func (s *set) add(n int)      { *s |= 1 << n }
func (s set) has(n int) bool  { return s>>n&1 != 0 }
func (s set) first() int      { return bits.TrailingZeros64(uint64(s)) }
func (s set) rest() set       { return s & (s - 1) }
func (s set) from(n int) set  { return s >> n << n }
func (s set) until(n int) set { return s &^ s.from(n+1) }

// A wideSet holds numbers from 0 to 255, which is enough for the years.
type wideSet [4]set

func (w *wideSet) add(n int) { w[n/64].add(n % 64) }

// next returns the least member that is n or more.
func (w *wideSet) next(n int) (int, bool) {
	for i := n / 64; i < len(w); i, n = i+1, 0 {
		if later := w[i].from(n % 64); later != 0 {
			return i*64 + later.first(), true
		}
	}
	return 0, false
}
