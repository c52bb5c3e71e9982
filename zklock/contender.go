package zklock

import (
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/redlatch/redlatch/internal/engine"
	"github.com/redlatch/redlatch/scripts"
)

const infix = "-lock-" // then the sequence number, as in Curator's and package zk's own locks

var openACL = zk.WorldACL(zk.PermAll)

// contender is one owner's node, from before it is made until it is removed. Each
// of its steps may be repeated after an error.
type contender struct {
	*Session
	token          uint64
	parent, prefix string

	node     string          // its name, if that is known
	made     time.Time       // when the create was sent, if it was answered
	stat     *zk.Stat        // of the node, once it has been read
	vouched  time.Time       // from when the last step's grant counts
	unsure   bool            // it may have a node whose name it does not know
	building bool            // it may have made the parent
	deleting bool            // a delete has been sent
	watching <-chan struct{} // is closed when the watch has fired
	left     chan struct{}   // is closed when it has been released
	released bool
}

func newContender(s *Session, parent string, a engine.Attempt) *contender {
	return &contender{Session: s, token: a.Token, parent: parent, prefix: "_c_" + a.Owner + infix, left: make(chan struct{})}
}

func (c *contender) do(command engine.Command) (scripts.Verdict, error) {
	c.vouched = time.Now()
	switch {
	case c.released:
		return gone, nil
	case command.Verb == engine.Release:
		return c.release()
	case command.Delta < 0:
		return granted, nil // ZooKeeper is not told the count
	case c.trouble() != nil:
		return gone, errNoSession
	case command.Lease > c.lease():
		return gone, fmt.Errorf("the server has cut the session timeout, to %d ms", c.timeout.Load())
	case command.Verb == engine.Take:
		return c.take(command.Stay > 0)
	}
	return c.verify()
}

func (c *contender) take(waits bool) (scripts.Verdict, error) {
	for !c.stillWatching() {
		if err := c.enter(); err != nil {
			return gone, err
		}
		ahead, present, err := c.predecessor()
		switch {
		case err != nil:
			return gone, err
		case !present: // its session has expired
			c.node = ""
		case ahead == "":
			if verdict, err := c.claim(); err != nil || verdict.Granted {
				return verdict, err
			}
			if _, err := c.remove(); err != nil { // it is an earlier session's, and about to go
				return gone, err
			}
		case !waits:
			_, err := c.remove()
			c.tidy(c.parent)
			return scripts.Verdict{}, err
		default:
			if err := c.watch(ahead); err != nil {
				return gone, err
			}
			if err := c.readStat(); err != nil { // now, while nobody waits for the reply
				return gone, err
			}
		}
	}
	return scripts.Verdict{}, nil
}

// enter makes the node, unless an attempt whose reply was lost has.
func (c *contender) enter() error {
	if err := c.find(); err != nil || c.node != "" {
		return err
	}
	for {
		sent := time.Now()
		created, err := c.conn.Create(c.parent+"/"+c.prefix, nil, zk.FlagEphemeral|zk.FlagSequence, openACL)
		switch {
		case err == nil:
			c.own(path.Base(created), sent)
			return nil
		case !errors.Is(err, zk.ErrNoNode):
			c.unsure = passing(err)
			return err
		}
		c.building = true
		if err := c.makeContainer(c.parent); err != nil {
			return err
		}
	}
}

func (c *contender) own(node string, made time.Time) {
	c.node, c.made, c.stat, c.deleting = node, made, nil, false
}

// find settles whether a create whose reply was lost took effect.
func (c *contender) find() error {
	if !c.unsure {
		return nil
	}
	if _, err := c.conn.Sync(c.parent); err != nil { // the session may have moved to a server that lags
		return err
	}
	children, err := c.children()
	for _, child := range children {
		if strings.HasPrefix(child, c.prefix) {
			c.own(child, time.Time{})
		}
	}
	c.unsure = err != nil
	return err
}

func (c *contender) children() ([]string, error) {
	children, _, err := c.conn.Children(c.parent)
	if errors.Is(err, zk.ErrNoNode) {
		return nil, nil
	}
	return children, err
}

// predecessor returns the node just before the contender's, if there is one.
func (c *contender) predecessor() (ahead string, present bool, err error) {
	children, err := c.children()
	mine, nearest := sequenceOf(c.node), int64(-1)
	for _, child := range children {
		present = present || child == c.node
		if n := sequenceOf(child); n < mine && n > nearest {
			ahead, nearest = child, n
		}
	}
	if err == nil && mine < 0 {
		err = errors.New("the lock's sequence numbers have run out: they start again once it is free")
	}
	return ahead, present, err
}

// sequenceOf is negative for a node that is no contender's.
func sequenceOf(node string) int64 {
	const digits = 10
	at := len(node) - digits
	if at < 0 || !strings.HasSuffix(node[:at], infix) {
		return -1
	}
	if n, err := strconv.ParseInt(node[at:], 10, 64); err == nil && n < 1<<31-1 {
		return n
	}
	return -1
}

// claim is verify for a node that has just been listed first. If the leader made it
// a moment ago, that vouches for the session, and the grant counts from then.
func (c *contender) claim() (scripts.Verdict, error) {
	if time.Since(c.made) > c.lease()/10 {
		return c.verify()
	}
	c.vouched = c.made
	return c.verdict()
}

// verify checks that the present session has the node. A follower that is cut off
// from the leader still answers reads, so it is first made to catch up.
func (c *contender) verify() (scripts.Verdict, error) {
	if c.node == "" {
		return gone, nil
	}
	if _, err := c.conn.Sync(c.parent); err != nil {
		return gone, err
	}
	c.stat = nil
	return c.verdict()
}

func (c *contender) verdict() (scripts.Verdict, error) {
	if err := c.readStat(); err != nil || c.stat == nil || c.stat.EphemeralOwner != c.conn.SessionID() {
		return gone, err
	}
	return scripts.Verdict{Granted: true, Fence: c.stat.Czxid}, nil
}

// readStat leaves stat nil if the node is gone.
func (c *contender) readStat() error {
	if c.stat != nil {
		return nil
	}
	exists, stat, err := c.conn.Exists(c.parent + "/" + c.node)
	if err == nil && exists {
		c.stat = stat
	}
	return err
}

func (c *contender) watch(ahead string) error {
	fired, err := c.watchNode(c.parent + "/" + ahead)
	if errors.Is(err, zk.ErrNoNode) {
		return nil
	} else if err != nil {
		return err
	}
	c.watching = fired
	go func() {
		select {
		case <-fired:
			c.client.Notify(scripts.Notice{Token: c.token})
		case <-c.left:
		}
	}()
	return nil
}

func (c *contender) stillWatching() bool {
	select {
	case <-c.watching:
		return false
	default:
		return c.watching != nil
	}
}

func (c *contender) release() (scripts.Verdict, error) {
	if (c.node != "" || c.unsure || c.building) && c.trouble() != nil {
		return gone, errNoSession
	}
	had, err := c.remove()
	if err != nil {
		return gone, err
	}
	c.released = true
	close(c.left)
	return scripts.Verdict{Granted: had, Gone: !had}, nil
}

// remove deletes the node, and reports whether there was one.
func (c *contender) remove() (had bool, err error) {
	if err := c.find(); err != nil || c.node == "" {
		return false, err
	}
	again := c.deleting
	c.deleting = true
	err = c.conn.Delete(c.parent+"/"+c.node, -1)
	if err != nil && !errors.Is(err, zk.ErrNoNode) {
		return false, err
	}
	c.node = ""
	return err == nil || again, nil
}
