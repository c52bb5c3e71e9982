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

// tidy removes a lock's parent if it is empty: at once, or in a moment if it has
// just been tidied. Shutdown waits for that.
func (s *Session) tidy(parent string) {
	s.mu.Lock()
	leave, recent := s.tidied[parent]
	if recent && leave == nil {
		leave = s.client.Enter()
	}
	s.tidied[parent] = leave
	s.mu.Unlock()
	if recent {
		return
	}

	s.removeIfEmpty(parent)
	time.AfterFunc(tidyEvery, func() {
		s.mu.Lock()
		leave := s.tidied[parent]
		delete(s.tidied, parent)
		s.mu.Unlock()
		if leave != nil {
			defer leave()
			s.tidy(parent)
		}
	})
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
