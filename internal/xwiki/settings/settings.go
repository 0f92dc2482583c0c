package settings

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/soloist/soloist/internal/bounded"
)

const (
	maxIDFileBytes = 1024
	// ParkedGraceMinutes is the grace time, a year, from which XWiki's live mail counts as off.
	ParkedGraceMinutes = 365 * 24 * 60
)

// Each method for one of our flags returns what the file gives it, or "" for nothing.

// MemberID is for --member-id. XWiki writes id.txt only when it first starts.
func (p Properties) MemberID() (string, error) {
	if id, err := p.Text("observation.remote.id"); id != "" || err != nil {
		return id, err
	}
	path, err := p.inPermanentDirectory("observation", "id.txt")
	if path == "" {
		return "", err
	}
	id, err := bounded.File(path, maxIDFileBytes)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", unreadable(path, err)
	}
	return strings.TrimSpace(strings.TrimPrefix(string(id), "\uFEFF")), nil
}

// Standalone is for --standalone.
func (p Properties) Standalone() (string, error) {
	clustered, err := p.Bool("observation.remote.enabled", false)
	return strconv.FormatBool(!clustered), err
}

// IndexScope is for --index-scope.
func (p Properties) IndexScope() (string, error) {
	kind, err := p.Text("solr.type")
	switch strings.ToLower(kind) {
	case "", "embedded":
		return "member", err
	case "remote":
		return "shared", nil
	}
	return "", fmt.Errorf("solr.type is %.40q; write embedded or remote", kind)
}

// CorePrefix is for --solr-core-prefix.
func (p Properties) CorePrefix() (string, error) { return p.Text("solr.remote.corePrefix") }

// ExtensionsDir is for --extensions-dir.
func (p Properties) ExtensionsDir() (string, error) {
	return p.inPermanentDirectory("extension", "repository")
}

func (p Properties) inPermanentDirectory(names ...string) (string, error) {
	const key = "environment.permanentDirectory"
	root, err := p.Text(key)
	if root == "" {
		return "", err
	}
	if !filepath.IsAbs(root) {
		return "", fmt.Errorf("%s is %.200q, which is relative to a folder that only XWiki knows", key, root)
	}
	return filepath.Join(append([]string{root}, names...)...), nil
}

// MailFrom is for --mail-from.
func (p Properties) MailFrom() (string, error) { return p.Text("mail.sender.from") }

// SMTPURL is for --smtp-url. XWiki's default of localhost is not taken, since
// nobody chose it. TLS is off only where XWiki has it off and sends no password.
func (p Properties) SMTPURL() (string, error) {
	host, err := p.Text("mail.sender.host")
	if host == "" {
		return "", err
	}
	session := Properties{}
	for _, list := range p["mail.sender.properties"] {
		for setting := range strings.SplitSeq(list, ",") {
			key, value, _ := strings.Cut(setting, "=")
			session[strings.TrimSpace(key)] = []string{strings.TrimSpace(value)}
		}
	}
	port, badPort := p.Int("mail.sender.port", 25)
	user, badUser := p.Text("mail.sender.username")
	password, badPassword := p.Text("mail.sender.password")
	implicitTLS, badSSL := session.Bool("mail.smtp.ssl.enable", false)
	startTLS, badTLS := session.Bool("mail.smtp.starttls.enable", false)
	if err := cmp.Or(badPort, badUser, badPassword, badSSL, badTLS); err != nil {
		return "", err
	}
	if port < 1 || port > math.MaxUint16 {
		return "", fmt.Errorf("mail.sender.port is %d; write a port from 1 to %d", port, math.MaxUint16)
	}
	u := url.URL{Scheme: "smtp", Host: net.JoinHostPort(strings.Trim(host, "[]"), strconv.Itoa(port))}
	if user != "" && password != "" {
		u.User = url.UserPassword(user, password)
	}
	if implicitTLS || len(session["mail.smtp.socketFactory.class"]) > 0 {
		u.Scheme = "smtps"
	} else if !startTLS && u.User == nil {
		u.RawQuery = "tls=off"
	}
	return u.String(), nil
}

// Work is what an XWiki does by itself that we can do too. The keys behind it
// turn XWiki's work off, so none of them ever sets a flag of ours.
type Work struct {
	Scheduler bool `json:"scheduler"`
	Scan      bool `json:"scan"`
	// Mail is whether notifications are mailed at all, and Grace how many minutes a live one waits.
	Mail  bool `json:"mail"`
	Grace int  `json:"grace"`
}

// LiveMail reports whether XWiki sends live mail itself.
func (w Work) LiveMail() bool { return w.Mail && w.Grace < ParkedGraceMinutes }

// Work is what XWiki would do if it were started with this file.
func (p Properties) Work() (Work, error) {
	scheduler, badScheduler := p.Bool("scheduler.enabled", true)
	scan, badScan := p.Bool("extension.security.scan.enabled", true)
	notifications, badNotifications := p.Bool("notifications.enabled", true)
	mail, badMail := p.Bool("notifications.emails.enabled", true)
	grace, badGrace := p.Int("notifications.emails.live.graceTime", 10)
	return Work{scheduler, scan, notifications && mail, grace}, cmp.Or(badScheduler, badScan, badNotifications, badMail, badGrace)
}
