package cache

import (
	"encoding"
	"fmt"
	"reflect"
	"strconv"
	"time"

	"github.com/redlatch/redlatch/internal/engine"
)

// keyText returns the function that gives a key its text, in Redis and in the filter.
func keyText[K comparable]() (func(K) (string, error), error) {
	t := reflect.TypeFor[K]()
	switch zero := reflect.Zero(t); {
	case zero.CanInt():
		return func(key K) (string, error) { return strconv.FormatInt(reflect.ValueOf(key).Int(), 10), nil }, nil
	case zero.CanUint():
		return func(key K) (string, error) { return strconv.FormatUint(reflect.ValueOf(key).Uint(), 10), nil }, nil
	case t.Kind() == reflect.String:
		return func(key K) (string, error) { return limited(reflect.ValueOf(key).String(), nil) }, nil
	case t.Kind() != reflect.Pointer && t.Kind() != reflect.Interface && t.Implements(marshaler):
		if borrowsText(t) {
			return nil, fmt.Errorf("keys of type %v embed a field with a MarshalText, which would leave the other fields out: give that field a name", t)
		}
		return func(key K) (string, error) {
			text, err := any(key).(encoding.TextMarshaler).MarshalText()
			return limited(string(text), err)
		}, nil
	}
	return nil, fmt.Errorf("keys of type %v have no text form: use a string, an integer, or a value with a MarshalText method", t)
}

var marshaler = reflect.TypeFor[encoding.TextMarshaler]()

func borrowsText(t reflect.Type) bool {
	if t.Kind() == reflect.Struct {
		for field := range t.Fields() {
			if field.Anonymous && field.Type.Implements(marshaler) && (t.NumField() > 1 || borrowsText(field.Type)) {
				return true
			}
		}
	}
	return false
}

func limited(text string, err error) (string, error) {
	if err == nil && text != "" {
		err = engine.CheckText("key", text)
	}
	return text, err
}

// immutable reports whether copies of a V share nothing that can be changed.
func immutable[V any]() bool { return isImmutable(reflect.TypeFor[V]()) }

func isImmutable(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.Array:
		return isImmutable(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if !isImmutable(field.Type) {
				return t == reflect.TypeFor[time.Time]()
			}
		}
	case reflect.Pointer, reflect.Slice, reflect.Map, reflect.Interface, reflect.Chan, reflect.Func, reflect.UnsafePointer:
		return false
	}
	return true
}
