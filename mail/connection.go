package mail

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/textproto"
	"strings"
	"time"
	"unicode"

	"github.com/wneessen/go-mail/smtp"
)

const (
	commandTimeout = 2 * time.Minute
	// dotTimeout is RFC 5321's. Giving up sooner makes duplicates.
	dotTimeout  = 10 * time.Minute
	quitTimeout = time.Second

	codeOK           = 250
	codeSendData     = 354
	codeClosing      = 421
	codeAuthRequired = 530
)

// outcome is how one attempt to send a mail ended.
type outcome int

const (
	accepted    outcome = iota
	refused             // 5xx for this mail
	deferred            // 4xx for this mail
	unanswered          // no reply to the final dot: the relay may have it
	unreachable         // no session: down, no TLS, or a wrong password
	interrupted         // the session broke, or the relay will take no mail from us
	withheld            // we stopped before the final dot
)

type result struct {
	outcome outcome
	reason  string
}

// connection is a session with the relay that is opened when needed. It reads
// the replies one by one, since what a failure means depends on its stage.
type connection struct {
	relay   *Relay
	session *smtp.Client
	socket  net.Conn
}

// send asks proceed just before the final dot. Until then ctx ends it, and the
// relay drops what it has; afterwards only cutOff does.
func (c *connection) send(ctx, cutOff context.Context, to string, message []byte, proceed func() error) result {
	reused := c.session != nil
	if !reused {
		var err error
		if c.session, c.socket, err = c.relay.dial(ctx); err != nil {
			return unlessStopped(ctx, result{unreachable, fmt.Sprintf("%.500v", err)})
		}
	}
	socket := c.socket
	hangUp := func() { _ = socket.Close() }
	disarm := context.AfterFunc(ctx, hangUp)
	defer disarm()

	data, r := c.begin(to, message)
	if data == nil {
		if r.outcome == interrupted || c.session.Reset() != nil {
			c.drop()
		}
		if r.outcome == interrupted && reused {
			// Relays close idle sessions, and limit the mails of one.
			return c.send(ctx, cutOff, to, message, proceed)
		}
		return unlessStopped(ctx, r)
	}
	if err := proceed(); err != nil || !disarm() {
		c.drop()
		return result{outcome: withheld}
	}
	defer context.AfterFunc(cutOff, hangUp)()
	_ = socket.SetDeadline(time.Now().Add(dotTimeout)) // a closed socket fails below
	_ = data.Close()                                   // and so does a failed write
	_, _, err := c.session.Text.ReadResponse(codeOK)
	if err == nil {
		return result{outcome: accepted}
	}
	c.drop()
	if r, replied := classify("the message", err); replied {
		return r
	}
	return result{unanswered, fmt.Sprintf("no reply to the final dot, so the relay may have the mail: %.400v", err)}
}

// begin sends all but the final dot. It returns nil and why, if that fails.
func (c *connection) begin(to string, message []byte) (io.WriteCloser, result) {
	if strings.ContainsAny(to, "\r\n") {
		return nil, result{refused, "the address holds a line break"}
	}
	from, options := c.relay.From.Mailbox(), ""
	// Asking for SMTPUTF8 needlessly makes some relays bounce mail that the next hop could take.
	if strings.ContainsFunc(from+to, func(r rune) bool { return r > unicode.MaxASCII }) && c.offers("SMTPUTF8") {
		options = " BODY=8BITMIME SMTPUTF8"
	}
	sender, recipient, content := "MAIL FROM:<"+from+">"+options+"\r\n", "RCPT TO:<"+to+">\r\n", "DATA\r\n"
	if c.offers("PIPELINING") { // one round trip for the three
		sender, recipient, content = sender+recipient+content, "", ""
	}
	_ = c.socket.SetDeadline(time.Now().Add(commandTimeout)) // a closed socket fails below
	if _, err := c.exchange(sender, codeOK); err != nil {
		r, _ := classify("the sender", err)
		return nil, result{interrupted, r.reason} // it is the same for every mail
	}
	if _, err := c.exchange(recipient, codeOK/10); err != nil {
		r, _ := classify("the recipient", err)
		if content == "" && r.outcome != interrupted {
			if code, _ := c.exchange("", 0); code < 400 { // RFC 2920 lets it ask for the mail all the same
				_ = c.socket.Close()
			}
		}
		return nil, r
	}
	var data io.WriteCloser
	_, err := c.exchange(content, codeSendData)
	if err == nil {
		data = c.session.Text.DotWriter()
		_, err = data.Write(message)
	}
	if err != nil {
		r, _ := classify("the message", err)
		return nil, r
	}
	return data, result{}
}

func (c *connection) offers(extension string) bool {
	offered, _ := c.session.Extension(extension)
	return offered
}

// exchange writes commands, if any, and reads one reply, whose code must begin with want.
func (c *connection) exchange(commands string, want int) (code int, err error) {
	text := c.session.Text
	_, _ = text.W.WriteString(commands) // Flush reports it
	if err = text.W.Flush(); err == nil {
		code, _, err = text.ReadResponse(want)
	}
	return code, err
}

func classify(what string, err error) (r result, replied bool) {
	reply, replied := errors.AsType[*textproto.Error](err)
	if !replied || reply.Code < 400 {
		return result{interrupted, fmt.Sprintf("the connection broke at %s: %.400v", what, err)}, false
	}
	r = result{refused, fmt.Sprintf("the relay refused %s: %d %.400s", what, reply.Code, oneLine(reply.Msg))}
	switch {
	case reply.Code == codeClosing, reply.Code == codeAuthRequired:
		r.outcome = interrupted
	case reply.Code < 500:
		r.outcome = deferred
	}
	return r, true
}

// unlessStopped does not blame the relay for a socket that we closed.
func unlessStopped(ctx context.Context, r result) result {
	if ctx.Err() != nil {
		return result{outcome: withheld}
	}
	return r
}

// quit is a courtesy: every mail has been answered for.
func (c *connection) quit() {
	if c.session != nil {
		_ = c.socket.SetDeadline(time.Now().Add(quitTimeout))
		_ = c.session.Quit()
		c.drop()
	}
}

func (c *connection) drop() {
	_ = c.socket.Close()
	c.session, c.socket = nil, nil
}
