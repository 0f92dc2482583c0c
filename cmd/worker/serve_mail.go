package main

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/soloist/soloist/internal/loop"
	"github.com/soloist/soloist/lock"
	"github.com/soloist/soloist/mail"
)

const maxSMTPConnections = 64

type mailFlags struct {
	SMTPURL         string        `name:"smtp-url" placeholder:"URL" help:"The relay: smtps://USER:PASSWORD@HOST, or smtp:// with STARTTLS unless the host is loopback or ?tls=off."`
	SMTPCA          string        `name:"smtp-ca" type:"existingfile" placeholder:"FILE" help:"Certificates in PEM to trust for the relay, in place of the system's."`
	SMTPConnections int           `default:"4" help:"How many connections this member opens to the relay."`
	SMTPRate        float64       `default:"0" help:"How many mails this member sends in a second; 0 for no limit."`
	MailFrom        mail.Address  `placeholder:"ADDRESS" help:"The sender, as in 'Wiki <wiki@example.com>'."`
	MailTemplates   string        `type:"existingdir" placeholder:"FOLDER" help:"Holds any of subject.txt, body.txt and body.html, in place of the built-in ones."`
	Grace           time.Duration `default:"10m" help:"A live mail is due this long after its event's date."`
}

func (f *mailFlags) wire(n *node) (err error) {
	if f.Grace < 0 {
		return errors.New("--grace cannot be negative")
	}
	config := mail.Config{
		Pool: n.pool, Member: n.member, Listener: n.listener, Tasks: n.tasks,
		Grace: f.Grace, ReclaimAfter: n.flags.ReclaimAfter, Standalone: n.flags.Standalone, Log: n.log,
	}
	if config.Relay, err = f.relay(); err != nil {
		return err
	}
	if config.Templates, err = mail.LoadTemplates(f.MailTemplates); err != nil {
		return fmt.Errorf("--mail-templates: %w", err)
	}
	service := mail.New(config)
	n.services = append(n.services, func(ctx context.Context) { service.Run(ctx, n.cutOff) })
	n.duties = append(n.duties, func(ctx context.Context, term *lock.Term) {
		loop.Sleep(ctx, tasksAfter, nil)
		service.Lead(ctx, term)
	})
	n.pruners = append(n.pruners, service.PruneMails, service.PruneEvents)
	n.api.Mail = service
	n.api.Warnings = append(n.api.Warnings, service.Warnings)
	return nil
}

// relay is nil when there is no --smtp-url.
func (f *mailFlags) relay() (*mail.Relay, error) {
	if strings.TrimSpace(f.SMTPURL) == "" {
		return nil, nil
	}
	relay, err := mail.ParseRelay(f.SMTPURL)
	switch {
	case err != nil:
		return nil, fmt.Errorf("--smtp-url: %w", err)
	case f.MailFrom.IsZero():
		return nil, errors.New("--smtp-url needs --mail-from, the sender's address")
	case f.SMTPConnections < 1 || f.SMTPConnections > maxSMTPConnections:
		return nil, fmt.Errorf("--smtp-connections must be from 1 to %d", maxSMTPConnections)
	case !(f.SMTPRate >= 0):
		return nil, errors.New("--smtp-rate cannot be negative")
	}
	relay.From, relay.Connections, relay.Rate = f.MailFrom, f.SMTPConnections, f.SMTPRate
	if f.SMTPCA != "" {
		relay.Roots = x509.NewCertPool()
		if pem, err := os.ReadFile(f.SMTPCA); err != nil {
			return nil, fmt.Errorf("--smtp-ca: %w", err)
		} else if !relay.Roots.AppendCertsFromPEM(pem) {
			return nil, errors.New("--smtp-ca holds no certificate in PEM")
		}
	}
	return relay, nil
}
