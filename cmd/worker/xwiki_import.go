package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/soloist/soloist/internal/xwiki"
	"github.com/soloist/soloist/pages"
)

// exportFlags are what pages apply needs for XWiki's exports, and what it found in them.
type exportFlags struct {
	Wiki     string   `env:"-" default:"xwiki" placeholder:"ID" help:"The wiki that an XWiki export came from."`
	TimeZone timeZone `name:"xwiki-time-zone" placeholder:"ZONE" help:"The time zone of that XWiki's JVM. Left out: UTC is assumed."`

	ids, blank []string
}

var wikiID = regexp.MustCompile(`^[\pL\pN_-]+$`)

func (f *exportFlags) zone() string { return cmp.Or(f.TimeZone.name, "UTC") }

// read takes a file's content, which was cut off if it is over pages.MaxFileBytes.
func (f *exportFlags) read(name string, file io.Reader, content []byte) ([]pages.Definition, error) {
	im := xwiki.Import{Wiki: strings.ToLower(strings.TrimSpace(f.Wiki)), TimeZone: f.zone()}
	if !wikiID.MatchString(im.Wiki) {
		return nil, fmt.Errorf("--wiki takes a wiki's id, such as xwiki, and not %.40q", f.Wiki)
	}
	whole := io.NewSectionReader(bytes.NewReader(content), 0, int64(len(content)))
	if len(content) > pages.MaxFileBytes {
		onDisk, _ := file.(*os.File)
		info, err := onDisk.Stat()
		if err != nil || !info.Mode().IsRegular() {
			return nil, fmt.Errorf("is larger than %d MiB, which is too much for a pipe; name the file", pages.MaxFileBytes>>20)
		}
		whole = io.NewSectionReader(onDisk, 0, info.Size())
	}
	found, err := im.Read(name, whole)
	for _, d := range found {
		f.ids = append(f.ids, d.ID)
	}
	f.blank = append(f.blank, im.Blank...)
	return found, err
}

// announce says what was assumed and left out. It refuses an export of a page
// that is mirrored, whose zone and other settings it would replace with guesses.
func (f *exportFlags) announce(ctx context.Context, member clientFlags) error {
	for _, id := range f.blank {
		fmt.Fprintln(os.Stderr, printable("Left out "+pages.Subject(id)+", which is not scheduled and has no cron."))
	}
	if len(f.ids) == 0 {
		return nil
	}
	fmt.Fprintf(os.Stderr, "Assumed the time zone %s for XWiki's pages, since an export names none; --xwiki-time-zone sets that of its JVM.\n", f.zone())
	wiki, _, _ := strings.Cut(f.ids[0], ":")
	stored, err := (&somePages{Search: wiki + ":", clientFlags: member}).fetch(ctx)
	slices.Sort(f.ids)
	for _, page := range stored.Items {
		if _, exported := slices.BinarySearch(f.ids, page.ID); exported && page.Owner != "" {
			return refusal([]error{fmt.Errorf("%s is mirrored from %s already, so it needs no import", pages.Subject(page.ID), page.Owner)})
		}
	}
	return err
}
