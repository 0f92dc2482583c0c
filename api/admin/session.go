package admin

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"strings"
	"time"
	"unicode"

	"github.com/soloist/soloist/internal/postgres"
)

const (
	cookieName   = "soloist_session"
	sessionLife  = 12 * time.Hour
	maxNameBytes = 100
)

// session is what the cookie holds. It is signed with the token that opened it,
// so every member can check it, it does not give the token away, and a new
// token ends it.
type session struct {
	// Name is who the person says they are. Tokens are shared, so it is no proof.
	Name    string `json:"name"`
	Expires int64  `json:"expires"`
	CanEdit bool   `json:"-"` // follows from the token that signed it
}

func signature(token, payload string) string {
	mac := hmac.New(sha256.New, []byte(token))
	mac.Write([]byte(cookieName + "=" + payload))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

func (who session) seal(token string) string {
	text, _ := json.Marshal(who) // plain data
	payload := base64.RawURLEncoding.EncodeToString(text)
	return payload + "." + signature(token, payload)
}

func (s *site) unseal(cookie string, now time.Time) (who session, ok bool) {
	payload, signed, _ := strings.Cut(cookie, ".")
	by := func(token string) bool {
		return token != "" && hmac.Equal([]byte(signed), []byte(signature(token, payload)))
	}
	if who.CanEdit = by(s.FullToken); !who.CanEdit && !by(s.ReadToken) {
		return session{}, false
	}
	text, err := base64.RawURLEncoding.DecodeString(payload)
	if err != nil || json.Unmarshal(text, &who) != nil || now.Unix() >= who.Expires {
		return session{}, false
	}
	return who, true
}

func (s *site) session(r *http.Request) (session, bool) {
	cookie, err := r.Cookie(cookieName)
	if err != nil {
		return session{}, false
	}
	return s.unseal(cookie.Value, time.Now())
}

// setCookie names no path, so the cookie covers the folder that a proxy serves
// the page from. Lax lets a link in an alert open signed in.
func setCookie(w http.ResponseWriter, r *http.Request, value string, life time.Duration) {
	http.SetCookie(w, &http.Cookie{
		Name: cookieName, Value: value, MaxAge: int(life.Seconds()), HttpOnly: true, SameSite: http.SameSiteLaxMode,
		Secure: r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https:"),
	})
}

func (s *site) sessionRoutes() {
	s.router.Get("/sign-in", func(w http.ResponseWriter, _ *http.Request) {
		s.render(w, http.StatusOK, session{}, part{"sign-in", nil})
	})
	s.router.Post("/sign-in", s.signIn)
	s.router.Post("/sign-out", func(w http.ResponseWriter, r *http.Request) {
		setCookie(w, r, "", -time.Second)
		reply(w, http.StatusOK, outcome{Message: "Signed out.", Location: "sign-in"})
	})
}

func (s *site) signIn(w http.ResponseWriter, r *http.Request) {
	now := time.Now()
	who := session{Name: postgres.Text(strings.TrimSpace(r.PostFormValue("name"))), Expires: now.Add(sessionLife).Unix()}
	if len(who.Name) > maxNameBytes || strings.ContainsFunc(who.Name, unicode.IsControl) {
		refuse(w, problem{Status: http.StatusUnprocessableEntity, Field: "name", Detail: "The name is too long, or holds a control character."})
		return
	}
	// A token is right if what it signs is accepted.
	cookie := who.seal(strings.TrimSpace(r.PostFormValue("token")))
	if _, ok := s.unseal(cookie, now); !ok {
		refuse(w, problem{Status: http.StatusUnauthorized, Field: "token", Detail: "That is neither this member's --token nor its --read-token."})
		return
	}
	setCookie(w, r, cookie, sessionLife)
	reply(w, http.StatusOK, outcome{})
}
