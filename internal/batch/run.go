package batch

// run is neighbouring requests with one verb. The arguments at the end that they
// have in common are sent once, as each one costs the server about as much as a
// simple command.
type run struct {
	requests []*Request
	verb     string // empty for a request that was abandoned
	own      int
	shared   []string
}

func nextRun(requests []*Request) run {
	first := requests[0]
	if first.state.Load() != sent {
		return run{requests: requests[:1]}
	}
	n, own := 1, 0
	for _, r := range requests[1:] {
		if !alike(r, first) || r.state.Load() != sent {
			break
		}
		for j := len(r.Args); j > own; j-- {
			if r.Args[j-1] != first.Args[j-1] {
				own = j
			}
		}
		n++
	}
	return run{requests[:n], first.Verb, own, first.Args[own:]}
}

func alike(a, b *Request) bool { return a.Verb == b.Verb && len(a.Args) == len(b.Args) }

// appendTo passes pointers, which need no allocation.
func (r run) appendTo(args []any) []any {
	args = append(args, r.verb)
	for j := range r.shared {
		args = append(args, &r.shared[j])
	}
	for _, request := range r.requests {
		for j := range r.own {
			args = append(args, &request.Args[j])
		}
	}
	return args
}

// gather moves like requests together, and keeps their order among themselves.
func gather(requests []*Request) {
	var others []*Request
	for len(requests) > 2 {
		n := 1
		others = others[:0]
		for _, r := range requests[1:] {
			if alike(r, requests[0]) {
				requests[n] = r
				n++
			} else {
				others = append(others, r)
			}
		}
		requests = requests[n:]
		copy(requests, others)
	}
}
