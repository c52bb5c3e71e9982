package engine

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/redlatch/redlatch/internal/batch"
)

// maxStay is how long a queue entry outlives its waiter. It is renewed, and the
// server is asked again in case a message was lost, every third of that.
const maxStay = 3 * time.Second

func (s *seeker) stay() time.Duration {
	return min(s.c.config.Lease, maxStay).Truncate(time.Millisecond)
}

// lead asks the server until it is served, sleeping between attempts.
func (s *seeker) lead(ctx context.Context) error {
	stay := s.stay()
	for {
		s.register()
		err := s.ask(ctx, stay)
		switch {
		case errors.Is(err, batch.ErrUnconfirmed):
			if err = s.startAfresh(ctx, err); err == nil {
				continue
			}
			return err
		case err != nil || s.answer.Granted:
			return err
		}

		if s.Manner != Separately {
			s.c.lines.Blocked(&s.place, s.answer.Open, s.answer.Room)
		}
		if !s.answer.Listen {
			s.stopListening()
		} else if s.unlisten == nil {
			s.unlisten = s.Source.Listen(s.answer.Sent, s.wake)
		}
		s.c.openInbox(s.key) // second, as a source that listens knows its key better

		pause := max(stay/3-time.Since(s.answer.Sent), stay/10)
		if s.answer.Retry > 0 {
			pause = min(pause, s.answer.Retry)
		}
		if err := s.sleep(ctx, pause); err != nil || s.acceptOffer(stay) {
			return err
		}
	}
}

// probe asks once, without joining the server's queue.
func (s *seeker) probe(ctx context.Context) (served bool, err error) {
	err = s.ask(ctx, 0)
	if errors.Is(err, batch.ErrUnconfirmed) {
		s.trouble = err
		s.newOwner()
		return false, nil
	}
	return s.answer.Granted, err
}

// acceptOffer takes a grant that a release made unasked, with no round trip. The
// grant lasts as long as the queue entry would have, so it is safe however late
// the notice is, as long as it is for the entry that the last attempt made.
// Otherwise the next attempt finds the grant, if it still stands.
func (s *seeker) acceptOffer(stay time.Duration) bool {
	offer := s.offer.Swap(nil)
	if offer == nil || !s.inherits || s.answer.Replicated ||
		offer.Deadline != s.answer.Now+stay.Microseconds() || time.Since(s.answer.Sent) > stay/2 {
		return false
	}
	s.answer.Verdict, s.inherited, s.took = offer.Verdict, true, time.Since(s.began)
	return true
}

// startAfresh follows a grant that was not confirmed, and is being undone.
func (s *seeker) startAfresh(ctx context.Context, cause error) error {
	s.trouble = cause
	s.newOwner()
	return s.sleep(ctx, s.stay()/10)
}

// newOwner keeps further attempts apart from a withdrawal that is under way.
func (s *seeker) newOwner() {
	s.unregister()
	s.woken.Store(false)
	s.becomeOwner(0)
}

func (s *seeker) withdraw() {
	s.queued = false
	s.Source.Withdraw(s.attempt, Answer{})
}

// ask makes an attempt, and repeats one whose grant came so late that half of
// its lease is gone. After an error the withdrawal is seen to.
func (s *seeker) ask(ctx context.Context, stay time.Duration) error {
	for repeats := 0; ; repeats++ {
		if err := s.askOnce(ctx, stay); err != nil {
			return err
		}
		s.busy, s.trouble = !s.answer.Granted, nil
		s.queued = s.answer.Granted || stay > 0
		if s.answer.Gone {
			return errGone
		}
		if !s.answer.Granted || s.lease == 0 {
			return nil
		}
		s.took = time.Since(s.began)
		late := s.took - s.answer.Sent.Sub(s.began)
		if late < s.lease/2 || repeats == 2 && late < usable(s.lease) {
			return nil
		}
		if repeats == 2 {
			s.withdraw()
			return fmt.Errorf("%w: the lease of %v is too short to keep, as the server took %v to grant it", ErrLost, s.lease, late)
		}
	}
}

func (s *seeker) askOnce(ctx context.Context, stay time.Duration) error {
	s.woken.Store(false)
	if s.attempt.Stay = stay; s.delayed {
		s.attempt.Waited = time.Since(s.began)
	}
	q := s.spare
	if q == nil {
		q = new(question)
	}
	*q = question{c: s.c, source: s.Source, attempt: s.attempt, queued: s.queued, registered: s.registered, signal: s.signal}
	s.spare, s.delayed, s.queued = nil, true, false // if it fails, q withdraws

	err := q.wait(ctx, s.Source.Ask(s.attempt, q))
	s.answer = Answer{}
	if q.answered.Load() {
		s.answer = q.answer
	}
	if err == nil {
		*q, s.spare = question{}, q
	}
	return err
}

// question receives the answer to one request, and undoes a request that failed.
type question struct {
	c          *Client
	source     interface{ Withdraw(Attempt, Answer) }
	attempt    Attempt
	queued     bool // there is something to withdraw, even if the request never ran
	signal     chan struct{}
	registered bool // its seeker is, with the inbox

	answer   Answer
	answered atomic.Bool
	awaited  atomic.Bool // by Shutdown, as it was cancelled and may need undoing
}

func (q *question) Done(answer Answer) {
	signal := q.signal // q may be reused as soon as it is answered
	q.answer = answer
	q.answered.Store(true)
	nudge(signal)
}

func (q *question) Settled(answer Answer) {
	if q.queued || answer.MayHaveRun {
		q.source.Withdraw(q.attempt, answer)
	}
	q.stopAwaiting()
}

func (q *question) cancel(pending Pending) bool {
	q.c.active.Add(1)
	q.awaited.Store(true)
	cancelled := pending.Cancel()
	if !cancelled {
		q.stopAwaiting()
	}
	return cancelled
}

func (q *question) stopAwaiting() {
	if q.awaited.Swap(false) {
		q.c.active.Add(-1)
	}
}

// wait returns when the answer is in, or the request has been cancelled.
func (q *question) wait(ctx context.Context, pending Pending) error {
	closing := q.c.closing
	if q.registered {
		closing = nil // drain wakes it, which spares all callers a select on one channel
	}
	for !q.answered.Load() && !isClosed(q.c.closing) && ctx.Err() == nil {
		select {
		case <-q.signal:
		case <-ctx.Done():
		case <-closing:
		}
	}
	if !q.answered.Load() && q.cancel(pending) {
		if ctx.Err() != nil {
			return ContextError(ctx)
		}
		return ErrClosed
	}
	for !q.answered.Load() {
		<-q.signal
	}
	return q.answer.Err
}

// sleep waits for d, or until there is reason to ask again.
func (s *seeker) sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	for {
		if s.Bounded && s.expired != nil && time.Since(s.began) >= s.MaxWait {
			return errMaxWait // even if it is woken without end
		}
		if s.woken.Swap(false) {
			return nil
		}
		select {
		case <-s.signal:
		case <-timer.C:
			return nil
		case <-s.expired:
			return errMaxWait
		case <-ctx.Done():
			return ContextError(ctx)
		case <-s.c.closing:
			return ErrClosed
		}
	}
}

func (m *mailbox) wake() {
	m.woken.Store(true)
	nudge(m.signal)
}

func nudge(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// register comes before the attempt, as a notice can overtake the answer.
func (s *seeker) register() {
	if !s.registered {
		s.registered = true
		s.c.mu.Lock()
		s.c.inbox.seekers.Put(s.attempt.Token, s)
		s.c.mu.Unlock()
	}
}

func (s *seeker) unregister() {
	if s.registered {
		s.registered = false
		s.c.mu.Lock()
		s.c.inbox.seekers.Delete(s.attempt.Token)
		s.offer.Store(nil)
		s.c.mu.Unlock()
	}
}

func (s *seeker) stopListening() {
	if s.unlisten != nil {
		s.unlisten()
		s.unlisten = nil
	}
}
