package batch

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/internal/keys"
	"github.com/redlatch/redlatch/scripts"
)

const (
	// AloneGrace is for how long a primary that has lost its last replica confirms
	// nothing. A manual Sentinel failover leaves the old primary writable for about
	// 10 s, and a default lease has 20 s left when its renewal falls due.
	AloneGrace = 15 * time.Second

	surveyEvery = time.Second
)

var errMayBeReplaced = fmt.Errorf("%w: the primary has just lost its last replica, and may have been replaced", ErrUnconfirmed)

// replication is what INFO has said of a primary.
type replication struct {
	surveyedAt time.Time
	surveyed   bool // at least once
	noInfo     bool
	noWait     bool

	replicas   int
	lastParent string    // the run ID of the last server that was seen with replicas
	spell      string    // names the current spell without replicas, if it had some
	aloneFrom  time.Time // when that spell began, at the latest

	toldAlone, toldEviction bool
}

func (r *replication) wantsSurvey(now time.Time) bool {
	if r.noInfo {
		return now.Sub(r.surveyedAt) >= 60*surveyEvery // an ACL may be put right
	}
	return now.Sub(r.surveyedAt) >= surveyEvery || r.startsAlone(now)
}

// startsAlone reports whether the grace has run out, and nobody has been told.
func (r *replication) startsAlone(now time.Time) bool {
	return r.spell != "" && !r.toldAlone && now.Sub(r.aloneFrom) >= AloneGrace
}

// acksNeeded returns how many replicas must confirm a write, or why none can.
func (r *replication) acksNeeded(configured int, now time.Time) (int, error) {
	switch {
	case configured != AutoAcks:
		return configured, nil
	case r.noWait:
		return 0, nil
	case r.replicas > 0:
		return 1, nil
	case r.spell != "" && now.Sub(r.aloneFrom) < AloneGrace:
		return 0, errMayBeReplaced
	}
	return 0, nil
}

// confirmation judges the leg's writes. If they are not settled, they are to be
// sent again with a WAIT. The caller holds Batcher.mu.
func (l *leg) confirmation(now time.Time) (replicated, settled bool, err error) {
	b := l.f.q.b
	if l.wait != nil {
		switch acks, err := l.wait.Int(); {
		case err == nil && acks >= l.acks:
			return true, true, nil
		case err == nil:
			return true, true, fmt.Errorf("%w: %d of %d did in time", ErrUnconfirmed, acks, l.acks)
		case remedyFor(err, false) == sendAgain, strings.Contains(err.Error(), "replica instances"): // it has just been demoted
			return true, false, nil
		case b.Acks != AutoAcks || redis.IsPermissionError(err):
			return true, true, fmt.Errorf("the write cannot be confirmed: WAIT: %w", err)
		default:
			l.node.noWait = true
		}
	}
	needed, err := l.node.acksNeeded(b.Acks, now)
	known := l.node.surveyed || b.Acks != AutoAcks
	return needed > 0 || err != nil, needed == 0 && known, err
}

// surveyed takes in the reply to a leg's INFO.
func (b *Batcher) surveyed(l *leg) {
	text, err := l.info.Text()
	if err != nil && (remedyFor(err, false) == sendAgain || l.copies[0].cmd.Err() != nil) {
		return // it is not INFO that was refused
	}
	info := parseInfo(text)

	b.mu.Lock()
	n := l.node
	spell := info.spellWithoutReplicas(n.lastParent, n.spell)
	isNew := spell != "" && spell != n.spell && b.Acks == AutoAcks
	b.mu.Unlock()

	aloneFrom := time.Now()
	if isNew {
		key := keys.InSlot("alone", l.copies[0].slot) + ":" + spell
		if ms, err := l.rdb.Eval(b.ctx, scripts.Alone.Source, []string{key}).Int64(); err == nil {
			aloneFrom = time.Now().Add(-time.Duration(ms) * time.Millisecond)
		}
	}

	b.mu.Lock()
	if l.sent.Before(n.surveyedAt) { // a later survey has overtaken this one
		b.mu.Unlock()
		return
	}
	firstRefusal := redis.IsPermissionError(err) && !n.noInfo
	n.surveyedAt, n.surveyed, n.noInfo, n.replicas = l.sent, true, err != nil, info.online
	if info.online > 0 {
		n.noWait = n.noWait && n.lastParent == info.runID
		n.lastParent = info.runID
	}
	if spell != n.spell {
		n.spell, n.aloneFrom, n.toldAlone = spell, aloneFrom, false
	}
	alone := n.startsAlone(time.Now())
	evicts := info.evicts() && !n.toldEviction
	n.toldAlone, n.toldEviction = n.toldAlone || alone, n.toldEviction || evicts
	b.mu.Unlock()

	if alone && b.Acks == AutoAcks {
		b.Logger.Warn("redlatch: the primary has lost its replicas and now works alone; a failover could give a lock two holders")
	}
	if evicts {
		b.Logger.Warn("redlatch: the server's eviction policy can drop locks that are held; set maxmemory-policy to noeviction",
			"policy", info.policy)
	}
	if firstRefusal && b.Acks == AutoAcks {
		b.Logger.Warn("redlatch: the ACL refuses INFO, so replicas go unseen and writes unconfirmed; allow +info or set WithReplicaAcks")
	}
}

// serverInfo is the part of INFO that matters here.
type serverInfo struct {
	runID, policy    string
	uptime           time.Duration
	limited          bool // maxmemory is set
	online, attached int  // replicas
	syncs            int  // that the server has begun with replicas
	backlog          bool // kept for an hour after the last replica went
}

func parseInfo(text string) serverInfo {
	var info serverInfo
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		number := func() int { n, _ := strconv.Atoi(value); return n }
		switch name {
		case "run_id":
			info.runID = value
		case "uptime_in_seconds":
			info.uptime = time.Duration(number()) * time.Second
		case "maxmemory":
			info.limited = value != "0"
		case "maxmemory_policy":
			info.policy = value
		case "sync_full", "sync_partial_ok":
			info.syncs += number()
		case "connected_slaves":
			info.attached = number()
		case "repl_backlog_active":
			info.backlog = value == "1"
		default:
			if strings.HasPrefix(name, "slave") && strings.Contains(value, "state=online") {
				info.online++
			}
		}
	}
	return info
}

func (i serverInfo) evicts() bool { return i.limited && i.policy != "" && i.policy != "noeviction" }

// spellWithoutReplicas returns a name for the server's present time without
// replicas, or "" if it has some or none of them can have replaced it. A replica
// that was promoted has had none of its own, and so works alone at once.
func (i serverInfo) spellWithoutReplicas(lastParent, lastSpell string) string {
	hadSome := i.backlog && i.syncs > i.attached // one in its first sync cannot be promoted
	mayHaveRestarted := lastParent != "" && i.uptime < AloneGrace || strings.HasPrefix(lastSpell, i.runID)
	if i.online > 0 || i.runID == "" || !hadSome && !mayHaveRestarted && lastParent != i.runID {
		return ""
	}
	return i.runID + ":" + strconv.Itoa(i.syncs-i.attached) // how many have left
}
