package admin

import (
	"strings"
	"testing"
	"time"
)

func TestASessionEndsWithItsTimeOrItsToken(t *testing.T) {
	now := time.Unix(1000, 0)
	s := &site{Config: Config{FullToken: "full", ReadToken: "read"}}
	ann := session{Name: "ann", Expires: 1001}
	if who, ok := s.unseal(ann.seal("full"), now); !ok || !who.CanEdit || who.Name != "ann" {
		t.Errorf("the full token gives %+v, %v", who, ok)
	}
	if who, ok := s.unseal(session{Expires: 1001, CanEdit: true}.seal("read"), now); !ok || who.CanEdit {
		t.Errorf("the read token gives %+v, %v", who, ok)
	}
	longer, _, _ := strings.Cut(session{Name: "ann", Expires: 9999}.seal("full"), ".")
	_, signed, _ := strings.Cut(ann.seal("full"), ".")
	s.ReadToken = ""
	for name, cookie := range map[string]string{
		"expired": session{Expires: 1000}.seal("full"), "of a former token": ann.seal("read"), "of no token": ann.seal(""),
		"altered": longer + "." + signed, "empty": "",
	} {
		if _, ok := s.unseal(cookie, now); ok {
			t.Errorf("a cookie that is %s is accepted", name)
		}
	}
}
