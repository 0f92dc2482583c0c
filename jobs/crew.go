package jobs

import "time"

// crewIdle is far longer than a round takes, and ends soon after a burst.
const crewIdle = 50 * time.Millisecond

// crew starts each piece of work at once, on a goroutine that has just finished
// one if there is any. Its stack has grown already, which counts in a burst of
// quick actions.
type crew chan func()

func (c crew) start(work func()) {
	select {
	case c <- work:
	default:
		go c.serve(work)
	}
}

func (c crew) serve(work func()) {
	for {
		work()
		select {
		case work = <-c:
		case <-time.After(crewIdle):
			return
		}
	}
}
