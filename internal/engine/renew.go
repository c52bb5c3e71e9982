package engine

import (
	"errors"
	"time"
)

// Expire implements watchdog.Keeper.
func (ls *lease) Expire() { ls.lose(errRanOut) }

// Renew implements watchdog.Keeper.
func (ls *lease) Renew() {
	c := ls.lock.Client
	c.mu.Lock()
	wanted := ls.renewers > 0 && ls.lost == nil
	if wanted {
		ls.renewing.Add(1)
	}
	c.mu.Unlock()
	if wanted {
		command := ls.command(Renew)
		command.Lease = ls.lock.term()
		ls.lock.Store.Send(command, (*renewal)(ls))
	}
}

// renewal is a lease as the receiver of its renewal's answer.
type renewal lease

func (r *renewal) Done(answer Answer) {
	ls := (*lease)(r)
	c := ls.lock.Client
	term := ls.lock.term()
	if answer.Err == nil {
		defer r.Settled(answer)
	}

	c.mu.Lock()
	ls.trouble = answer.Err
	released := ls.released
	c.mu.Unlock()

	switch {
	case released:
	case isGone(answer):
		ls.lose(errGone)
	case answer.Err != nil:
		c.Observe(Event{Kind: EventRenewalFailed, Primitive: ls.lock.Kind, Name: ls.lock.Name, Err: answer.Err})
		c.dog.Retry(&ls.watch, time.Now().Add(term/60))
	case !c.dog.Extend(&ls.watch, answer.Sent.Add(usable(term)), answer.Sent.Add(term/3)):
		// It came too late for the holder, and must not keep the next one out.
		if ls.lose(errRanOut) && !isClosed(c.closing) {
			ls.lock.Store.Send(ls.command(Release), ignored{})
		}
	}
}

func (r *renewal) Settled(Answer) { r.renewing.Add(-1) }

// isGone reports whether an answer about a hold says that the server lacks it.
func isGone(answer Answer) bool { return answer.Gone || errors.Is(answer.Err, ErrWrongKind) }
