package main

import (
	"context"
	"io"
	"log/slog"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/soloist/soloist/internal/postgres"
)

func newLog(w io.Writer, format string, level slog.Level) *slog.Logger {
	options := &slog.HandlerOptions{Level: level}
	var handler slog.Handler = slog.NewTextHandler(w, options)
	if format == "json" {
		handler = slog.NewJSONHandler(w, options)
	}
	return slog.New(calmHandler{handler, rate.NewLimiter(rate.Every(time.Second), 1)})
}

// calmHandler lets one line a second through of those in which a loop says that
// a connection failed. An outage makes every loop say so at once, and each says
// it again for as long as it lasts.
type calmHandler struct {
	slog.Handler
	outage *rate.Limiter
}

func (h calmHandler) Handle(ctx context.Context, r slog.Record) error {
	if tellsOfOutage(r) && !h.outage.AllowN(r.Time, 1) {
		return nil
	}
	return h.Handler.Handle(ctx, r)
}

func tellsOfOutage(r slog.Record) (outage bool) {
	r.Attrs(func(a slog.Attr) bool {
		err, _ := a.Value.Any().(error)
		outage = err != nil && postgres.Unavailable(err)
		return !outage
	})
	return outage && strings.HasSuffix(r.Message, "; trying again")
}

func (h calmHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return calmHandler{h.Handler.WithAttrs(attrs), h.outage}
}

func (h calmHandler) WithGroup(name string) slog.Handler {
	return calmHandler{h.Handler.WithGroup(name), h.outage}
}
