// Package inbox is an SMTP server on loopback that keeps what it gets, for
// worker dev and the tests. It passes nothing on, and can misbehave on request.
package inbox

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/emersion/go-sasl"
	"github.com/emersion/go-smtp"
)

const maxMessageBytes = 32 << 20

// Stage is a point in a session at which Config.Reply is asked.
type Stage int

// The stages.
const (
	Sender    Stage = iota
	Recipient       // from here on the recipient is known
	Content         // the final dot has come
	Kept            // the mail is in the inbox, and the client does not know yet
	Answered        // the reply to the final dot has been sent
)

// HangUp, from Config.Reply, closes the connection without a word.
var HangUp = errors.New("hang up") //nolint:revive,staticcheck // reads as inbox.HangUp

// Code returns a reply for Config.Reply.
func Code(code int, text string) error {
	return &smtp.SMTPError{Code: code, EnhancedCode: smtp.NoEnhancedCode, Message: text}
}

// Config is all optional.
type Config struct {
	Address        string // a free port if empty
	User, Password string
	TLS            *tls.Config // offered by STARTTLS, unless ImplicitTLS
	ImplicitTLS    bool
	Keep           int // only the latest so many mails
	// Reply may block, or return Code or HangUp. nil carries on.
	Reply func(stage Stage, to string) error
}

// Inbox is a running server.
type Inbox struct {
	Address string

	config   Config
	server   *smtp.Server
	socket   net.Listener
	served   chan struct{}
	sessions atomic.Int64

	mu       sync.Mutex
	count    int
	messages []raw
}

type raw struct {
	to      string
	content []byte
}

// Start listens, and serves until Close.
func Start(config Config) (*Inbox, error) {
	socket, err := net.Listen("tcp", cmp.Or(config.Address, "127.0.0.1:0"))
	if err != nil {
		return nil, err
	}
	in := &Inbox{Address: socket.Addr().String(), config: config, served: make(chan struct{})}
	in.server = smtp.NewServer(smtp.BackendFunc(func(conn *smtp.Conn) (smtp.Session, error) {
		in.sessions.Add(1)
		return &session{inbox: in, conn: conn, admitted: config.User == ""}, nil
	}))
	in.server.Domain, in.server.MaxMessageBytes, in.server.ErrorLog = "localhost", maxMessageBytes, log.New(io.Discard, "", 0)
	in.server.AllowInsecureAuth, in.server.EnableSMTPUTF8, in.server.TLSConfig = true, true, config.TLS
	if config.ImplicitTLS {
		socket = tls.NewListener(socket, config.TLS)
	}
	in.socket = socket
	go func() { _ = in.server.Serve(socket); close(in.served) }()
	return in, nil
}

// Close ends every session.
func (in *Inbox) Close() {
	_ = in.socket.Close() // Serve may not have begun
	<-in.served
	_ = in.server.Close()
}

// Count is how many mails have come.
func (in *Inbox) Count() int {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.count
}

// Sessions is how many times a client has said hello.
func (in *Inbox) Sessions() int { return int(in.sessions.Load()) }

// Messages decodes the mails that are kept, oldest first.
func (in *Inbox) Messages() ([]Message, error) {
	in.mu.Lock()
	kept := slices.Clone(in.messages)
	in.mu.Unlock()
	messages := make([]Message, len(kept))
	for i, r := range kept {
		var err error
		if messages[i], err = Parse(r.content); err != nil {
			return nil, fmt.Errorf("the mail to %s: %w", r.to, err)
		}
		messages[i].To = r.to
	}
	return messages, nil
}

type session struct {
	inbox          *Inbox
	conn           *smtp.Conn
	admitted, kept bool
	to             string
}

func (s *session) reply(stage Stage) error {
	if s.inbox.config.Reply == nil {
		return nil
	}
	err := s.inbox.config.Reply(stage, s.to)
	if errors.Is(err, HangUp) {
		_ = s.conn.Conn().Close()
	}
	return err
}

func (s *session) AuthMechanisms() []string { return []string{sasl.Plain} }

func (s *session) Auth(string) (sasl.Server, error) {
	return sasl.NewPlainServer(func(_, user, password string) error {
		if s.admitted = user == s.inbox.config.User && password == s.inbox.config.Password; !s.admitted {
			return Code(535, "wrong password "+password) // as a careless relay might
		}
		return nil
	}), nil
}

func (s *session) Mail(string, *smtp.MailOptions) error { return s.reply(Sender) }

func (s *session) Rcpt(to string, _ *smtp.RcptOptions) error {
	if s.to = to; !s.admitted {
		return Code(530, "authentication required")
	}
	return s.reply(Recipient)
}

func (s *session) Data(r io.Reader) error {
	var content bytes.Buffer
	_, err := content.ReadFrom(r)
	if err == nil {
		err = s.reply(Content)
	}
	if err != nil {
		return err
	}
	in := s.inbox
	in.mu.Lock()
	in.count++
	if in.messages = append(in.messages, raw{s.to, content.Bytes()}); in.config.Keep > 0 && len(in.messages) > in.config.Keep {
		in.messages = in.messages[1:]
	}
	in.mu.Unlock()
	s.kept = true
	return s.reply(Kept)
}

// Reset is called after each reply to a final dot, among other times.
func (s *session) Reset() {
	if s.kept {
		s.kept = false
		_ = s.reply(Answered) // there is nothing to reply to
	}
}

func (s *session) Logout() error { return nil }
