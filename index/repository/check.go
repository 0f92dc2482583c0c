package repository

import "context"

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
