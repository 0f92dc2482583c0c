// Package mail turns an app's events into notification mail, and sends each
// mail once through restarts and lost members.
//
// Everything is a row, and moves one way: an event is prefiltered into one
// pending row for each user who is to get it; a user's pending rows are
// composed into a mail; a mail is claimed by one process, sent and recorded.
// Nobody outside an event's audience gets it.
//
// An owner says who should do the next step: the member that took the event or,
// for ownerless work, the singleton. Sending once does not rest on it, but on
// each step being one transaction, so members may share an id or change theirs.
//
// A mail's events and Message-ID are committed before SMTP begins. If a process
// dies or stays frozen between its final dot and the record of the reply, that
// mail is sent once more. SMTP allows no better.
//
// While the database is away nothing is claimed, and results wait to be saved.
// While the relay is away mail waits, and uses up no attempts.
package mail
