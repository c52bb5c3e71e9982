// Package redlatchotel turns a client's events into OpenTelemetry metrics and spans.
//
// Metrics have no lock name unless [WithNameLabel] gives them one, since names
// such as "order:123" would make a series each. Spans always have it.
package redlatchotel

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/redlatch/redlatch"
)

const scope = "github.com/redlatch/redlatch/redlatchotel"

type observer struct {
	tracer     trace.Tracer // may be nil
	histograms map[string]metric.Float64Histogram
	counters   map[string]metric.Int64Counter
	label      func(name string) string
}

// Option configures the observer.
type Option func(*observer)

// WithNameLabel gives metrics the attribute "redlatch.name". label should map the
// names to a few values, such as the part before the first colon.
func WithNameLabel(label func(name string) string) Option {
	return func(o *observer) { o.label = label }
}

// New returns an observer for [redlatch.WithObserver]. Either provider may be nil.
//
// Waits, holds and cache loads each get a histogram, "redlatch.<kind>.duration",
// and a span under the caller's. Every other kind of event gets a counter,
// "redlatch.<kind>". All have the attributes "redlatch.primitive" and
// "redlatch.outcome", which is "ok", "busy", "lost", "canceled" or "error".
func New(meters metric.MeterProvider, tracers trace.TracerProvider, opts ...Option) (redlatch.Observer, error) {
	o := &observer{histograms: map[string]metric.Float64Histogram{}, counters: map[string]metric.Int64Counter{}}
	for _, opt := range opts {
		opt(o)
	}
	if tracers != nil {
		o.tracer = tracers.Tracer(scope)
	}
	if meters == nil {
		return o, nil
	}

	meter := meters.Meter(scope)
	var err error
	for kind, about := range timed {
		if o.histograms[kind], err = meter.Float64Histogram("redlatch."+kind+".duration", metric.WithDescription(about), metric.WithUnit("s"),
			metric.WithExplicitBucketBoundaries(.0005, .001, .005, .01, .05, .1, .5, 1, 5, 10, 30, 60, 300)); err != nil {
			return nil, fmt.Errorf("redlatchotel: %w", err)
		}
	}
	for kind, about := range counted {
		if o.counters[kind], err = meter.Int64Counter("redlatch."+kind, metric.WithDescription(about)); err != nil {
			return nil, fmt.Errorf("redlatchotel: %w", err)
		}
	}
	return o, nil
}

var timed = map[string]string{
	redlatch.EventWait:      "Time from asking to the grant or the failure",
	redlatch.EventHold:      "Time from a grant to its Unlock",
	redlatch.EventCacheLoad: "Time in a cache's loader",
}

var counted = map[string]string{
	redlatch.EventLoss:          "Locks that were lost before their release",
	redlatch.EventRenewalFailed: "Renewals that had to be tried again",
	redlatch.EventCacheHit:      "Reads that needed no load",
	redlatch.EventCacheMiss:     "Reads that needed a load",
	redlatch.EventCacheShed:     "Loads that were refused as too many were waiting",
	redlatch.EventDropped:       "Events that came too fast to record",
}

func (o *observer) Observe(e redlatch.Event) {
	ctx, outcome := context.WithoutCancel(e.Context), outcomeOf(e.Err)
	common := []attribute.KeyValue{attribute.String("redlatch.primitive", e.Primitive), attribute.String("redlatch.outcome", outcome)}
	labels := common
	if o.label != nil {
		labels = append(labels, attribute.String("redlatch.name", o.label(e.Name)))
	}
	if counter := o.counters[e.Kind]; counter != nil {
		counter.Add(ctx, int64(e.Count), metric.WithAttributes(labels...))
	} else if histogram := o.histograms[e.Kind]; histogram != nil {
		histogram.Record(ctx, e.Duration.Seconds(), metric.WithAttributes(labels...))
	}

	if o.tracer == nil || timed[e.Kind] == "" {
		return
	}
	_, span := o.tracer.Start(ctx, "redlatch."+e.Kind, trace.WithTimestamp(e.Start),
		trace.WithAttributes(append(common, attribute.String("redlatch.name", e.Name))...))
	if outcome == "lost" || outcome == "error" {
		span.SetStatus(codes.Error, e.Err.Error())
	}
	span.End(trace.WithTimestamp(e.Start.Add(e.Duration)))
}

func outcomeOf(err error) string {
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, redlatch.ErrLost):
		return "lost"
	case errors.Is(err, redlatch.ErrBusy):
		return "busy"
	case errors.Is(err, context.Canceled), errors.Is(err, redlatch.ErrClosed):
		return "canceled"
	}
	return "error"
}
