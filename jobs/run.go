package jobs

import "time"

// State is where a run stands.
type State string

// The states. All but the first two are final, except that a late result
// replaces Lost.
const (
	Queued    State = "queued"
	Running   State = "running"
	Succeeded State = "succeeded"
	Failed    State = "failed"
	Canceled  State = "canceled"
	Lost      State = "lost"
	Skipped   State = "skipped"
	Missed    State = "missed"
)

// Open reports whether more is to come.
func (s State) Open() bool { return s == Queued || s == Running }

// Cause is why a run exists.
type Cause string

// The causes.
const (
	Tick    Cause = "tick"
	CatchUp Cause = "catch-up" // a tick that was long overdue
	Trigger Cause = "trigger"
)

// Run is the record of one tick or one trigger, and of what came of it.
type Run struct {
	ID          int64      `json:"id"`
	Page        string     `json:"page"`
	Cause       Cause      `json:"cause" enum:"tick,catch-up,trigger"`
	ScheduledAt time.Time  `json:"scheduled_at"`
	MissedUntil *time.Time `json:"missed_until,omitempty" doc:"The last tick of a missed range; scheduled_at is the first."`
	StartedAt   *time.Time `json:"started_at" doc:"Of the first attempt."`
	FinishedAt  *time.Time `json:"finished_at"`
	RetryAt     *time.Time `json:"retry_at,omitempty"`
	State       State      `json:"state" enum:"queued,running,succeeded,failed,canceled,lost,skipped,missed"`
	Reason      string     `json:"reason"`
	Behind      *int64     `json:"behind,omitempty" doc:"The run that a skipped tick was behind."`
	Member      *string    `json:"member"`
	Term        *int64     `json:"term"`
	Revision    *int64     `json:"revision,omitempty" doc:"Of the page, at the last attempt."`
	Attempt     int        `json:"attempt" doc:"How many attempts have started."`
	TriggeredBy *string    `json:"triggered_by,omitempty"`
	CanceledBy  *string    `json:"canceled_by,omitempty"`
	Output      string     `json:"output" doc:"Of the last attempt. In a list, only its first 1,000 characters."`
}
