package zklock_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	check "github.com/redlatch/redlatch/internal/conformance"
	"github.com/redlatch/redlatch/internal/redistest"
)

// jar is where Debian's zookeeper package puts the server.
const jar = "/usr/share/java/zookeeper.jar"

// server is a ZooKeeper on loopback, and a conformance.Store.
type server struct {
	addr, config string
	*redistest.Process
}

// newServer starts a server. Each setting is a line of zoo.cfg.
func newServer(t *testing.T, settings ...string) *server {
	_, noJava := exec.LookPath("java")
	if _, noJar := os.Stat(jar); noJava != nil || noJar != nil {
		redistest.Missing(t, errors.Join(noJar, noJava))
	}
	dir, port := t.TempDir(), redistest.Port(t)
	s := &server{addr: fmt.Sprint("127.0.0.1:", port), config: filepath.Join(dir, "zoo.cfg")}
	lines := append([]string{
		"dataDir=" + dir, fmt.Sprint("clientPort=", port), "clientPortAddress=127.0.0.1", "admin.enableServer=false",
		"tickTime=200", "maxSessionTimeout=60000", "maxClientCnxns=0", "forceSync=no", "preAllocSize=1024", "4lw.commands.whitelist=*",
	}, settings...)
	check.NoError(t, os.WriteFile(s.config, []byte(strings.Join(lines, "\n")), 0o600))
	t.Cleanup(func() { s.Kill() })
	s.start(t)
	return s
}

func (s *server) start(t *testing.T) {
	var err error
	s.Process, err = redistest.StartProcess(exec.Command("java", "-Xmx128m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData",
		"-Dzookeeper.jmx.log4j.disable=true", "-cp", jar, "org.apache.zookeeper.server.ZooKeeperServerMain", s.config))
	check.NoError(t, err)
	redistest.Within(t, 2*redistest.Patience, func() error {
		if status := s.ask("srvr"); !strings.Contains(status, "Mode: standalone") {
			return fmt.Errorf("ZooKeeper says %q", status)
		}
		return nil
	})
}

// ask sends a four-letter command.
func (s *server) ask(command string) string {
	conn, err := net.Dial("tcp", s.addr)
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(2 * time.Second))
	_, _ = io.WriteString(conn, command)
	reply, _ := io.ReadAll(conn) // a short reply fails whoever reads it
	return string(reply)
}

type mute struct{}

func (mute) Printf(string, ...any) {}

func (s *server) admin(t *testing.T, fn func(*zk.Conn)) {
	conn, _, err := zk.Connect([]string{s.addr}, 30*time.Second, zk.WithLogger(mute{}))
	check.NoError(t, err)
	defer conn.Close()
	fn(conn)
}

func pathOf(name string) string { return "/locks/" + name }

func (s *server) Address() string { return s.addr }

// Traces lists the lock's node, and then its children.
func (s *server) Traces(t *testing.T, name string) (nodes []string) {
	s.admin(t, func(conn *zk.Conn) {
		children, _, err := conn.Children(pathOf(name))
		if errors.Is(err, zk.ErrNoNode) {
			return
		}
		check.NoError(t, err)
		nodes = []string{pathOf(name)}
		for _, child := range children {
			nodes = append(nodes, pathOf(name)+"/"+child)
		}
	})
	return nodes
}

func (s *server) Erase(t *testing.T, name string) {
	nodes := s.Traces(t, name)
	s.admin(t, func(conn *zk.Conn) {
		for _, node := range nodes[min(1, len(nodes)):] {
			check.NoError(t, conn.Delete(node, -1))
		}
	})
}

func (s *server) awaitContenders(t *testing.T, name string, n int) {
	t.Helper()
	check.Await(t, "contenders", n, func() (int, error) { return max(len(s.Traces(t, name))-1, 0), nil })
}
