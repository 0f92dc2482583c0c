package mail

import (
	"errors"
	"fmt"
	netmail "net/mail"
	"strings"
	"unicode"
)

const maxAddressBytes = 254 // RFC 5321

// Address is one mailbox, as in ann@example.com or Ann <ann@example.com>.
type Address struct{ parsed netmail.Address }

// UnmarshalText leaves the Address zero for blank text.
func (a *Address) UnmarshalText(text []byte) error {
	written := strings.TrimSpace(string(text))
	if written == "" {
		return nil
	}
	parsed, err := netmail.ParseAddress(written)
	if err == nil {
		_, err = netmail.ParseAddress(parsed.String()) // go-mail reads it back
	}
	switch {
	case err != nil, strings.ContainsFunc(parsed.Name+parsed.Address, unicode.IsControl):
		return fmt.Errorf("%.80q is not one address such as ann@example.com", written)
	case len(parsed.Address) > maxAddressBytes:
		return errors.New("an address has at most 254 bytes")
	}
	a.parsed = *parsed
	return nil
}

// IsZero reports whether no address was given.
func (a Address) IsZero() bool { return a.parsed.Address == "" }

// Mailbox is the address without its name, quoted as SMTP needs it.
func (a Address) Mailbox() string {
	angled := (&netmail.Address{Address: a.parsed.Address}).String()
	return angled[1 : len(angled)-1]
}
