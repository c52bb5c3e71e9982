package embedded_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/internal/embedded"
)

func TestKeysExpireBetweenCommandsButNotWithinAScript(t *testing.T) {
	server, stop, err := embedded.Start()
	if err != nil {
		t.Fatal(err)
	}
	defer stop()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()

	const outlastTheKey = `
		redis.call('set', KEYS[1], 'value', 'px', 1)
		for _ = 1, 5000 do redis.call('ping') end
		return redis.call('exists', KEYS[1])`
	if n, err := rdb.Eval(t.Context(), outlastTheKey, []string{"key"}).Int(); n != 1 || err != nil {
		t.Errorf("at the end of the script, EXISTS gave %d, %v", n, err)
	}
	time.Sleep(2 * time.Millisecond)
	if n, err := rdb.Exists(t.Context(), "key").Result(); n != 0 || err != nil {
		t.Errorf("after the script, EXISTS gave %d, %v", n, err)
	}
}
