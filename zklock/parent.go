package zklock

import (
	"errors"
	"path"
	"time"

	"github.com/go-zookeeper/zk"
)

const (
	// containerMark is the data of the nodes that were made only to hold others.
	containerMark = "redlatch"
	// tidyEvery spares a busy lock from removing and making its parent each time.
	tidyEvery = 250 * time.Millisecond
)

// makeContainer makes a node, or else the first that is missing on the way to it.
func (s *Session) makeContainer(node string) error {
	_, err := s.conn.CreateContainer(node, []byte(containerMark), zk.FlagContainer, openACL)
	switch {
	case errors.Is(err, zk.ErrNodeExists):
		return nil
	case errors.Is(err, zk.ErrNoNode) && node != "/":
		return s.makeContainer(path.Dir(node))
	}
	return err
}

// pause is the time after a parent has been tidied.
type pause struct {
	timer *time.Timer
	leave func() // not nil if the parent is to be tidied again, which Shutdown waits for
}

// tidy removes a lock's parent if it is empty: at once, or at the end of its pause.
func (s *Session) tidy(parent string) {
	if !s.putOff(parent) {
		s.removeIfEmpty(parent)
	}
}

func (s *Session) putOff(parent string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch p := s.pauses[parent]; {
	case s.hurried:
		return false
	case p == nil:
		s.pauses[parent] = &pause{timer: time.AfterFunc(tidyEvery, func() { s.endPause(parent) })}
		return false
	case p.leave == nil:
		p.leave = s.client.Enter()
	}
	return true
}

func (s *Session) endPause(parent string) {
	s.mu.Lock()
	p := s.pauses[parent]
	delete(s.pauses, parent)
	s.mu.Unlock()
	if p != nil && p.leave != nil {
		defer p.leave()
		s.tidy(parent)
	}
}

// hurry ends every pause, for a session that is about to close.
func (s *Session) hurry() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hurried = true
	for _, p := range s.pauses {
		p.timer.Reset(0)
	}
}

// removeIfEmpty may fail, as the server also clears empty containers now and then.
func (s *Session) removeIfEmpty(parent string) {
	if s.trouble() != nil {
		return
	}
	if data, stat, err := s.conn.Get(parent); err == nil && string(data) == containerMark && stat.NumChildren == 0 {
		_ = s.conn.Delete(parent, stat.Version)
	}
}
