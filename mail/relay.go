package mail

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	gomail "github.com/wneessen/go-mail"
	"github.com/wneessen/go-mail/smtp"
)

// connectTimeout covers the greeting, TLS and authentication too.
const connectTimeout = 30 * time.Second

type security int

const (
	plain security = iota
	startTLS
	implicitTLS
)

// Relay is the SMTP server that takes our mail.
type Relay struct {
	From        Address
	Connections int
	Rate        float64        // mails a second; 0 is no limit
	Roots       *x509.CertPool // nil is the system's

	host, port     string
	user, password string
	security       security
}

// ParseRelay reads smtp://USER:PASSWORD@HOST:PORT, or smtps://. Its errors
// never repeat the URL.
func ParseRelay(written string) (*Relay, error) {
	u, err := url.Parse(strings.TrimSpace(written))
	if err != nil || u.Scheme != "smtp" && u.Scheme != "smtps" || u.Hostname() == "" || strings.Trim(u.Path, "/") != "" || u.Fragment != "" {
		return nil, errors.New("must be like smtp://USER:PASSWORD@HOST:587 or smtps://HOST, with special characters percent-encoded")
	}
	r := &Relay{Connections: 1, host: u.Hostname(), user: u.User.Username(), security: startTLS}
	r.password, _ = u.User.Password()
	loopback := strings.EqualFold(r.host, "localhost") || net.ParseIP(r.host).IsLoopback()
	switch option := strings.ToLower(u.RawQuery); {
	case option != "" && option != "tls=on" && (option != "tls=off" || u.Scheme == "smtps"):
		return nil, errors.New("the only options are ?tls=on and, for smtp://, ?tls=off")
	case u.Scheme == "smtps":
		r.security = implicitTLS
	case option == "tls=off", option == "" && loopback:
		r.security = plain
	}
	switch {
	case r.security == implicitTLS:
		r.port = cmp.Or(u.Port(), "465")
	case r.user != "":
		r.port = cmp.Or(u.Port(), "587")
	default:
		r.port = cmp.Or(u.Port(), "25")
	}
	if port, err := strconv.ParseUint(r.port, 10, 16); err != nil || port == 0 {
		return nil, errors.New("the port must be from 1 to 65535")
	}
	if (r.user == "") != (r.password == "") {
		return nil, errors.New("needs both a user and a password, or neither")
	}
	return r, nil
}

// domain ends our Message-IDs.
func (r *Relay) domain() string {
	mailbox := r.From.Mailbox()
	return mailbox[strings.LastIndex(mailbox, "@")+1:]
}

// dial returns a session that is ready for mail, and the socket under it.
func (r *Relay) dial(ctx context.Context) (*smtp.Client, net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(r.host, r.port))
	if err != nil {
		return nil, nil, err
	}
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()

	secure, carrier, policy := &tls.Config{ServerName: r.host, RootCAs: r.Roots}, socket, gomail.NoTLS
	switch r.security {
	case implicitTLS:
		carrier = tls.Client(socket, secure)
	case startTLS:
		policy = gomail.TLSMandatory
	}
	options := []gomail.Option{
		gomail.WithTLSPolicy(policy), gomail.WithTLSConfig(secure), gomail.WithTimeout(connectTimeout),
		// go-mail would leave a socket of its own open after a refused password.
		gomail.WithDialContextFunc(func(context.Context, string, string) (net.Conn, error) { return carrier, nil }),
	}
	if r.user != "" {
		// By now the connection is encrypted, or the operator has chosen that it is not.
		options = append(options, gomail.WithUsername(r.user), gomail.WithPassword(r.password),
			gomail.WithOpportunisticSMTPAuth(gomail.SMTPAuthPlainNoEnc, gomail.SMTPAuthLoginNoEnc))
	}
	var session *smtp.Client
	client, err := gomail.NewClient(r.host, options...)
	if err == nil {
		session, err = client.DialToSMTPClientWithContext(ctx)
	}
	if err != nil {
		_ = socket.Close()
		return nil, nil, errors.New(r.redact(err.Error()))
	}
	return session, socket, nil
}

// redact is for a relay that quotes the line it refuses.
func (r *Relay) redact(text string) string {
	if r.password == "" {
		return text
	}
	encode := func(secret string) string { return base64.StdEncoding.EncodeToString([]byte(secret)) }
	quoted := strconv.Quote(r.password)
	return strings.NewReplacer(encode("\x00"+r.user+"\x00"+r.password), "***", encode(r.password), "***",
		r.password, "***", quoted[1:len(quoted)-1], "***").Replace(text)
}

// Check goes as far as a mail would before its recipient: it connects, signs in
// and names the sender. It sends nothing.
func (r *Relay) Check(ctx context.Context) error {
	session, socket, err := r.dial(ctx)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	defer (&connection{relay: r, session: session, socket: socket}).quit()
	if err := session.Mail("<" + r.From.Mailbox() + ">"); err != nil {
		refusal, _ := classify("the sender", err)
		return errors.New(r.redact(refusal.reason))
	}
	return nil
}
