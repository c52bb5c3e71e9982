package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"unicode/utf8"

	"github.com/redlatch/redlatch/cache"
)

var errBadRequest = errors.New("bad request")

type api struct {
	*service
	ids idCodec
}

// publicShop is a shop as the outside sees it.
type publicShop struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	Area   string `json:"area"`
	TypeID int64  `json:"typeId"`
}

func (a api) handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /shop/{id}", serveJSON(a, a.getShop))
	mux.Handle("PUT /shop", http.MaxBytesHandler(serveJSON(a, a.putShop), 1<<16))
	mux.Handle("GET /shop-type/list", serveJSON(a, func(r *http.Request) ([]shopType, error) { return a.types.Get(r.Context(), whole) }))
	mux.Handle("GET /category/tree", serveJSON(a, func(r *http.Request) ([]category, error) { return a.categories.Get(r.Context(), whole) }))
	return mux
}

func (a api) getShop(r *http.Request) (publicShop, error) {
	id, ok := a.ids.read(r.PathValue("id"))
	if !ok {
		return publicShop{}, cache.ErrNotFound
	}
	s, err := a.shops.Get(r.Context(), id)
	return publicShop{a.ids.show(id), s.Name, s.Area, s.TypeID}, err
}

func (a api) putShop(r *http.Request) (in publicShop, err error) {
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&in); err != nil {
		return in, fmt.Errorf("%w: %w", errBadRequest, err)
	}
	if in.ID == "" || in.TypeID <= 0 || strings.TrimSpace(in.Name) == "" || max(utf8.RuneCountInString(in.Name), utf8.RuneCountInString(in.Area)) > maxText {
		return in, fmt.Errorf("%w: a shop needs an id, a typeId and a name; its name and area may have %d characters", errBadRequest, maxText)
	}
	id, ok := a.ids.read(in.ID)
	if !ok {
		return in, cache.ErrNotFound
	}
	return in, a.update(r.Context(), shop{id, in.Name, in.Area, in.TypeID})
}

func serveJSON[T any](a api, fn func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch value, err := fn(r); {
		case err == nil:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(value) // fails only if the caller has gone
		case errors.Is(err, errBadRequest):
			http.Error(w, err.Error(), http.StatusBadRequest)
		case errors.Is(err, cache.ErrNotFound):
			http.Error(w, "no such shop", http.StatusNotFound)
		case errors.Is(err, cache.ErrOverloaded):
			http.Error(w, "too busy: try again", http.StatusServiceUnavailable)
		default: // its text may have the real id in it
			a.Say("%s %s: %v", r.Method, r.URL.Path, err)
			http.Error(w, "internal error", http.StatusInternalServerError)
		}
	}
}
