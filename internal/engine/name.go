package engine

import (
	"errors"
	"fmt"
)

// MaxName is the most bytes that a name may have, not counting the prefix.
const MaxName = 8 << 10

// Named is what every primitive starts from: a client, a name, and anything that
// was wrong with them.
type Named struct {
	Client *Client
	Name   string // as the user gave it
	Key    string // with the client's prefix
	Err    error  // to be reported by every call
}

// Name checks a name. The client may be nil.
func Name(c *Client, name string) Named {
	n := Named{Client: c, Name: name, Err: CheckText("name", name)}
	if c == nil || c.closing == nil {
		n.Client, n.Err = nil, errors.New("the client is nil, or was not made by New")
	} else if n.Err == nil {
		n.Key = c.config.Prefix + name
	}
	return n
}

// CheckText refuses a name or an id that is empty or too long.
func CheckText(what, text string) error {
	switch {
	case text == "":
		return fmt.Errorf("the %s is empty", what)
	case len(text) > MaxName:
		return fmt.Errorf("the %s is too long: %d bytes, and the limit is %d", what, len(text), MaxName)
	}
	return nil
}

// Refuse records a bad argument, unless err is nil or there was one before.
func (n *Named) Refuse(err error) {
	if n.Err == nil {
		n.Err = err
	}
}

// Server returns the client's Redis, or nil if the client was nil.
func (n *Named) Server() *Server {
	if n.Client == nil {
		return nil
	}
	return n.Client.servers[0]
}

// Fail names the operation and the primitive in an error, if there is one.
func (n *Named) Fail(op string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("redlatch: %s %.200q: %w", op, n.Name, err)
}
