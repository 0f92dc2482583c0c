package api

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"unicode"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humachi"

	"github.com/soloist/soloist/internal/postgres"
)

// actorHeader is who the caller says it is, percent-encoded. Tokens are shared,
// so this is a courtesy to the history and no proof.
const (
	actorHeader   = "Soloist-Actor"
	maxActorBytes = 200
)

const appTokenLimit = "the app token only posts events, users and inventory"

// Tokens admit callers. An empty one admits nobody.
type Tokens struct {
	Full string
	Read string // only reads
	App  string // only posts events, users and inventory
}

type access int

const (
	noAccess access = iota
	appAccess
	readAccess
	fullAccess
)

func (t Tokens) access(presented string) access {
	// Hashes have one length, so the time taken tells nothing of the token's.
	sum, granted := sha256.Sum256([]byte(presented)), noAccess
	for level, token := range []string{appAccess: t.App, readAccess: t.Read, fullAccess: t.Full} {
		if want := sha256.Sum256([]byte(token)); subtle.ConstantTimeCompare(sum[:], want[:]) == 1 && token != "" {
			granted = access(level)
		}
	}
	return granted
}

type caller struct {
	access access
	name   string
}

type callerKey struct{}

func callerOf(ctx context.Context) caller {
	c, _ := ctx.Value(callerKey{}).(caller)
	return c
}

// actor names the caller in revisions and runs.
func actor(ctx context.Context) string { return callerOf(ctx).name }

func (s *server) authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		c := caller{access: s.Tokens.access(strings.TrimSpace(token)), name: callerName(r)}
		if !strings.EqualFold(scheme, "Bearer") || c.access == noAccess {
			w.Header().Set("WWW-Authenticate", "Bearer")
			writeProblem(w, http.StatusUnauthorized, "the token is missing or wrong; send the member's --token as Authorization: Bearer TOKEN")
			return
		}
		// Bodies are JSON, whatever curl calls them.
		r.Header.Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, c)))
	})
}

func callerName(r *http.Request) string {
	name, _ := url.PathUnescape(r.Header.Get(actorHeader))
	if name == "" || len(name) > maxActorBytes || strings.ContainsFunc(name, unicode.IsControl) {
		host, _, _ := net.SplitHostPort(r.RemoteAddr)
		return "API client at " + host
	}
	return postgres.Text(name)
}

// authorize runs before the body is read.
func (s *server) authorize(r route) func(huma.Context, func(huma.Context)) {
	return func(ctx huma.Context, next func(huma.Context)) {
		request, w := humachi.Unwrap(ctx)
		switch access := callerOf(ctx.Context()).access; {
		case access == readAccess && r.method != http.MethodGet:
			writeProblem(w, http.StatusForbidden, "the read token changes nothing; use the full token")
		case access == appAccess && !r.forApp:
			writeProblem(w, http.StatusForbidden, appTokenLimit)
		case r.maxBody > 0 && request.ContentLength > r.maxBody:
			writeProblem(w, http.StatusRequestEntityTooLarge, fmt.Sprintf("the body has %d bytes; the limit is %d", request.ContentLength, r.maxBody))
		default:
			next(ctx)
		}
	}
}
