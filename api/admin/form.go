package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"net"
	"net/http"
	"time"

	"github.com/soloist/soloist/internal/fault"
)

const (
	maxFormBytes = 8 << 20
	formTimeout  = time.Minute
)

// outcome is what a form did. Without a location the browser stays where it is.
type outcome struct {
	Message  string `json:"message"`
	Location string `json:"location,omitempty"`
	Report   string `json:"report,omitempty"` // shown in the form
}

// form adds a route that changes something. Its query and its fields are read alike.
func (s *site) form(path string, do func(context.Context, request) (outcome, error)) {
	s.router.Post(path, func(w http.ResponseWriter, r *http.Request) {
		who, ok := s.session(r)
		switch {
		case !ok:
			refuse(w, problem{Status: http.StatusUnauthorized, Detail: "You are signed out. Sign in again in another tab, and this form will work as it is."})
			return
		case !who.CanEdit:
			refuse(w, problem{Status: http.StatusForbidden, Detail: "The read token changes nothing; sign in with the full token."})
			return
		}
		if err := r.ParseForm(); err != nil {
			refuse(w, s.problem("form "+path, fault.New(fault.Invalid, "cannot read the form, which may have %d MiB: %v", maxFormBytes>>20, err)))
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), formTimeout)
		defer cancel()
		host, _, _ := net.SplitHostPort(r.RemoteAddr)
		done, err := do(ctx, request{Values: r.Form, actor: cmp.Or(who.Name, "admin page at "+host)})
		if err != nil {
			refuse(w, s.problem("form "+path, err))
			return
		}
		reply(w, http.StatusOK, done)
	})
}

func refuse(w http.ResponseWriter, p problem) { reply(w, p.Status, p) }

func reply[T outcome | problem](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the browser may be gone
}
