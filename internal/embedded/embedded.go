// Package embedded starts the in-process Redis that tests and examples run on.
package embedded

import "github.com/alicebob/miniredis/v2"

// Start returns an empty server whose keys expire, and the function that stops it.
func Start() (server *miniredis.Miniredis, stop func(), err error) {
	if server, err = miniredis.Run(); err != nil {
		return nil, nil, err
	}
	server.ClockTTL(true)
	connections := server.Server()
	return server, func() {
		// An INFO that runs during server.Close panics, so the connections go first.
		server.CtxCancel()
		connections.Close()
		server.Close()
	}, nil
}
