package osv

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/soloist/soloist/index/extension"
)

// A Review is someone's judgement of whether a vulnerability can be exploited in XWiki.
type Review struct {
	Emitter     string `json:"emitter"`
	Explanation string `json:"explanation"`
	Safe        bool   `json:"safe"`
}

// Reviews are those of a feed that apply to an installation.
type Reviews struct {
	byName map[string][]Review
	// Problems names the reviews that could not be understood. None of them makes a finding safe.
	Problems []error
}

// ParseReviews reads XWiki's feed, the one at extension.security.reviews.url. It keeps the reviews
// that have no filter, and those whose filter matches the whole id/version of something installed.
func ParseReviews(data []byte, installed []extension.Ref) (Reviews, error) {
	var feed struct {
		ReviewsMap map[string][]struct{ Emitter, Explanation, Result, Filter string }
	}
	if err := decode(data, &feed); err != nil {
		return Reviews{}, fmt.Errorf("the reviews feed is malformed: %w", err)
	}
	if feed.ReviewsMap == nil {
		return Reviews{}, errors.New("the reviews feed has no reviewsMap")
	}
	reviews := Reviews{byName: map[string][]Review{}}
	for _, name := range slices.Sorted(maps.Keys(feed.ReviewsMap)) {
		for _, entry := range feed.ReviewsMap[name] {
			review := Review{entry.Emitter, entry.Explanation, entry.Result == "SAFE"}
			applies, err := filterMatches(entry.Filter, installed)
			if !review.Safe && entry.Result != "UNSAFE" {
				err = fmt.Errorf("the result %q is neither SAFE nor UNSAFE", entry.Result)
			}
			if err != nil {
				reviews.Problems = append(reviews.Problems, fmt.Errorf("review of %s: %w", name, err))
				applies = !review.Safe // in doubt, a warning stands and a clearance does not
			}
			if applies {
				reviews.byName[name] = append(reviews.byName[name], review)
			}
		}
	}
	return reviews, nil
}

func filterMatches(filter string, installed []extension.Ref) (bool, error) {
	if filter == "" {
		return true, nil
	}
	pattern, err := regexp.Compile("^(?:" + filter + ")$")
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(installed, func(ref extension.Ref) bool { return pattern.MatchString(ref.String()) }), nil
}

// Of returns the reviews of a finding under any of its names. It is safe if it has a review, and
// none says otherwise.
func (r Reviews) Of(f Finding) (reviews []Review, safe bool) {
	for _, name := range f.Names() {
		reviews = append(reviews, r.byName[name]...)
	}
	return reviews, len(reviews) > 0 && !slices.ContainsFunc(reviews, func(review Review) bool { return !review.Safe })
}
