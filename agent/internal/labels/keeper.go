package labels

import (
	"fmt"
	"hash/maphash"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// badLine is what the Keeper needs to know of a line that is not a label.
type badLine struct {
	// id is a hash of the file's name and the line's text, so it stays the same when other lines come and go.
	id        uint64
	firstWord string
	// single is false if the line may stand for several: it has a second '=', or the file may be cut short there.
	single bool
}

var (
	idSeed = maphash.MakeSeed()
	// keyLike matches the characters of a label key, up to a key's greatest length.
	keyLike = regexp.MustCompile(`[\w./-]{1,317}`)
)

func newBadLine(file string, l line) badLine {
	return badLine{
		id:        maphash.Comparable(idSeed, [2]string{file, l.text}),
		firstWord: strings.Clone(keyLike.FindString(l.text)),
		single:    l.terminated && strings.Count(l.text, "=") <= 1,
	}
}

// Keeper tells a deleted line from a damaged one, by comparing each reading with the one before. Only a deleted
// line removes its label. It is not safe for concurrent use.
type Keeper struct {
	last map[string]string
	// missing holds the keys of last that the previous reading lacked.
	missing map[string]bool
	// suspects holds, for each bad line, the other keys that it may stand for: those that were missing when it appeared.
	suspects map[uint64][]string
}

// NewKeeper returns a Keeper that starts from the labels that the host was last known to have.
func NewKeeper(last map[string]string) *Keeper { return &Keeper{last: last} }

// Update returns the labels to publish after a reading:
//
//   - A bad line that starts with a known key keeps that label's value.
//   - Unless that accounts for it, it also keeps the labels that went missing as it appeared.
//   - Any other label goes once two readings in a row lack it, because a file may be caught half-written.
func (k *Keeper) Update(read Result) Result {
	if read.Labels == nil {
		k.missing = nil
		return read
	}
	labels, missing, kept := maps.Clone(read.Labels), map[string]bool{}, map[string]bool{}
	for key := range k.last {
		if _, present := read.Labels[key]; !present {
			missing[key] = true
		}
		if read.spoiled[key] {
			kept[key] = true
		}
	}

	unexplained := slices.DeleteFunc(slices.Collect(maps.Keys(missing)), func(key string) bool { return kept[key] })
	suspects := map[uint64][]string{}
	for _, bad := range read.badLines {
		keys, seen := k.suspects[bad.id]
		if explained := bad.single && missing[bad.firstWord]; !seen && !explained {
			keys = unexplained
		}
		// A key that has a good line again is no longer this line's to keep.
		if found := func(key string) bool { return !missing[key] }; slices.ContainsFunc(keys, found) {
			keys = slices.DeleteFunc(slices.Clone(keys), found)
		}
		suspects[bad.id] = keys
		for _, key := range keys {
			kept[key] = true
		}
	}

	for key, value := range k.last {
		if kept[key] || missing[key] && !k.missing[key] {
			labels[key] = value
		}
	}
	if err := checkSize(labels); err != nil {
		k.missing = missing // so that the next reading lets deleted labels go, and the rest may fit
		return unknown(err)
	}
	k.last, k.missing, k.suspects = labels, missing, suspects

	result := Result{Labels: labels, Warnings: read.Warnings}
	if len(kept) > 0 {
		result.Warnings = append(slices.Clip(read.Warnings), fmt.Sprintf(
			"labels.d: until the bad lines are fixed or deleted, these keep their last value: %s", strings.Join(slices.Sorted(maps.Keys(kept)), ", ")))
	}
	return result
}
