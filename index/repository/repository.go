// Package repository reads extension repositories of XWiki's two types.
//
// An xwiki repository can be listed, and describes each version. A maven repository can only be
// asked for the versions of an id; its POMs are not read. A reply that is malformed, or about
// something else, is an error that names the repository. Only a 404 means "unknown".
package repository

import (
	"cmp"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/soloist/soloist/index/extension"
	"github.com/soloist/soloist/index/fetch"
	"github.com/soloist/soloist/index/version"
	"github.com/soloist/soloist/internal/xmldoc"
)

// A Type is the protocol of a repository.
type Type string

// The types, as XWiki names them.
const (
	XWiki Type = "xwiki"
	Maven Type = "maven"
)

// A Repository is safe for concurrent use.
type Repository struct {
	ID   string
	Type Type
	site *fetch.Site
}

// Open reads id:type:url, as in XWiki's extension.repositories. The URL may hold a user and a
// password. Open makes no request.
func Open(client *fetch.Client, spec string) (*Repository, error) {
	id, rest, _ := strings.Cut(spec, ":")
	kind, address, _ := strings.Cut(rest, ":")
	r := &Repository{ID: strings.TrimSpace(id), Type: Type(strings.ToLower(strings.TrimSpace(kind)))}
	if r.ID == "" || (r.Type != XWiki && r.Type != Maven) {
		// Any later part of a malformed spec may be a password.
		return nil, fmt.Errorf("repository %q: write id:type:url, where type is xwiki or maven", r.ID)
	}
	var err error
	if r.site, err = client.Site(address); err != nil {
		return nil, r.named(err)
	}
	return r, nil
}

// String returns id:type:url without credentials.
func (r *Repository) String() string { return fmt.Sprintf("%s:%s:%s", r.ID, r.Type, r.site) }

func (r *Repository) named(err error) error { return fmt.Errorf("repository %s: %w", r.ID, err) }

// Versions returns the versions of an extension, newest first, or none if it is unknown here.
func (r *Repository) Versions(ctx context.Context, id string) ([]string, error) {
	ask := r.xwikiVersions
	if r.Type == Maven {
		ask = r.mavenVersions
	}
	versions, err := ask(ctx, id)
	if errors.Is(err, fetch.ErrNotFound) {
		return nil, nil
	}
	if err != nil {
		return nil, r.named(err)
	}
	for i, v := range versions {
		e := extension.Extension{Ref: extension.Ref{ID: id, Version: v}}
		if err := e.Normalize(); err != nil {
			return nil, r.named(fmt.Errorf("the versions of %s: %w", id, err))
		}
		versions[i] = e.Version
	}
	return version.NewestFirst(versions), nil
}

// Describe returns one version with its dependencies, or [extension.ErrUnknown]. From a maven
// repository it is opaque.
func (r *Repository) Describe(ctx context.Context, ref extension.Ref) (extension.Extension, error) {
	unknown := r.named(fmt.Errorf("%w %s", extension.ErrUnknown, ref))
	if r.Type == Maven {
		versions, err := r.Versions(ctx, ref.ID)
		if err != nil || !slices.Contains(versions, ref.Version) {
			return extension.Extension{}, cmp.Or(err, unknown)
		}
		return extension.Extension{Ref: ref, Opaque: true}, nil
	}
	e, err := r.xwikiDescribe(ctx, ref)
	if errors.Is(err, fetch.ErrNotFound) {
		return extension.Extension{}, unknown
	}
	if err != nil {
		return extension.Extension{}, r.named(fmt.Errorf("describe %s: %w", ref, err))
	}
	return e, nil
}

func (r *Repository) mavenVersions(ctx context.Context, id string) ([]string, error) {
	group, artifact, ok := extension.Maven(id)
	if !ok {
		return nil, nil
	}
	reply, err := get[struct {
		XMLName  xml.Name `xml:"metadata"`
		Versions []string `xml:"versioning>versions>version"`
	}](ctx, r.site, fetch.Path(append(strings.Split(group, "."), artifact, "maven-metadata.xml")...))
	return reply.Versions, err
}

func get[T any](ctx context.Context, site *fetch.Site, path string) (reply T, err error) {
	data, err := site.Get(ctx, path, "application/xml")
	if err != nil {
		return reply, err
	}
	if err := xmldoc.Unmarshal(data, &reply); err != nil {
		return reply, fmt.Errorf("the reply to %s is malformed: %w", path, err)
	}
	return reply, nil
}

// Check makes one small request. A maven repository has no address that must
// exist, so it passes when it answers, even if only to say 404.
func (r *Repository) Check(ctx context.Context) error {
	if r.Type == Maven {
		_, err := r.Versions(ctx, "org.xwiki.commons:xwiki-commons")
		return err
	}
	if _, err := (&crawl{Repository: r}).page(ctx, 0, 1); err != nil {
		return r.named(err)
	}
	return nil
}
