package scripts

import (
	"strconv"
	"strings"
	"time"
)

// Attempt is one try at a lock or at permits.
type Attempt struct {
	Owner  string
	Waited time.Duration // decides the caller's place in the queue
	Stay   time.Duration // how long a refused caller stays queued; 0 is not at all
	Writer string        // for a downgrade, the caller's write hold
}

func (a Attempt) waited() string { return decimal(a.Waited.Microseconds()) }

// Verdict is a script's answer to an attempt, a renewal or a release.
type Verdict struct {
	Granted bool
	Gone    bool // the hold is not there

	Fence int64
	// Clocked is set if Fence is the server's time, which leaves room above it
	// for one token in each microsecond that passes.
	Clocked bool

	Room   int64         // permits that other waiters may try for
	Retry  time.Duration // when to ask again at the latest; 0 is no advice
	Listen bool          // the release will be announced on the primitive's channel
	Paused bool          // nobody is known to be in the way, and the refusal may end after Retry
	Open   bool          // the queue lets through those who fit in Room
}

// ParseVerdict reads a reply that the server gave at now, in its microseconds.
func ParseVerdict(reply string, now int64) Verdict {
	head, rest, _ := strings.Cut(reply, " ")
	switch {
	case head == "+":
		return Verdict{Granted: true, Fence: now, Clocked: true, Room: number(rest)}
	case strings.HasPrefix(head, "+"):
		return Verdict{Granted: true, Fence: number(head), Room: number(rest)}
	case head == "-":
		retry, rest, _ := strings.Cut(rest, " ")
		room, rest, _ := strings.Cut(rest, " ")
		flags, _, _ := strings.Cut(rest, " ")
		return Verdict{
			Retry:  time.Duration(min(number(retry), time.Hour.Milliseconds())) * time.Millisecond,
			Room:   number(room),
			Listen: strings.Contains(flags, "l"),
			Paused: strings.Contains(flags, "p"),
			Open:   strings.Contains(flags, "o"),
		}
	}
	return Verdict{Gone: head == "?"}
}

// Notice is a message from a script to a client's inbox. One that neither grants
// nor takes away a hold asks the waiter to try again.
type Notice struct {
	Token uint64

	Verdict
	Deadline int64 // of the queue entry that was granted, in the server's microseconds
	Shared   bool  // the hold that is gone was a read hold
}

// ParseNotice reads an inbox message.
func ParseNotice(message string) Notice {
	var field [5]string
	for i := range field {
		field[i], message, _ = strings.Cut(message, " ")
	}
	n := Notice{Token: uint64(number(field[0]))}
	switch field[1] {
	case "grant":
		n.Deadline, n.Verdict = number(field[2]), ParseVerdict(field[4], number(field[3]))
	case "lost":
		n.Gone, n.Shared = true, field[2] == wantRead
	}
	return n
}

// ParseStamp reads what is stored about a holder, at now in the server's
// microseconds. A holder with no stamp is foreign.
func ParseStamp(owner, stamp string, now int64) Holder {
	f := strings.SplitN(stamp, " ", 3)
	if len(f) < 3 {
		return Holder{Owner: owner, Foreign: true}
	}
	return Holder{Owner: owner, PID: int(number(f[1])), Host: f[2], Age: time.Duration(now-number(f[0])) * time.Microsecond}
}

// number reads a decimal that a script wrote, or left out to mean zero.
func number(s string) int64 {
	if s == "" {
		return 0
	}
	n, _ := strconv.ParseInt(s, 10, 64)
	return n
}
