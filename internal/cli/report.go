package cli

import (
	"slices"

	"github.com/mooring-dev/mooring/internal/cli/screen"
)

// report is a command's answer. Its JSON form is public.
type report interface{ text(*screen.Printer) }

func (s *session) print(r report) {
	if s.format == formatJSON {
		s.out.JSON(r)
	} else {
		r.text(s.out)
	}
}

// gaps is the part of a report that says what it had to do without.
type gaps struct {
	Unread []string `json:"unread,omitempty"`
}

// note records an error, if there is one.
func (g *gaps) note(err error) {
	if err != nil && !slices.Contains(g.Unread, err.Error()) {
		g.Unread = append(g.Unread, err.Error())
	}
}

// conclude prints a report, and returns what sets the exit code.
func (s *session) conclude(r report, g gaps, findings bool) error {
	s.print(r)
	for _, unread := range g.Unread {
		s.progress.Linef("%s %s", screen.Doubt("could not read:"), unread)
	}
	switch {
	case len(g.Unread) > 0:
		return errIncomplete
	case findings:
		return errFindings
	}
	return nil
}

// orEmpty keeps a list from being null in JSON.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}
