package cli

import (
	"slices"

	"github.com/mooring-dev/mooring/internal/cli/screen"
)

// report is a command's result. Users rely on its JSON form, so fields must not be renamed or removed.
type report interface{ text(*screen.Printer) }

func (s *session) print(r report) {
	if s.format == formatJSON {
		s.out.JSON(r)
	} else {
		r.text(s.out)
	}
}

// readErrors is embedded in a report to list what could not be read from the cluster.
type readErrors struct {
	Unread []string `json:"unread,omitempty"`
}

// addError records err, unless it is nil or already listed.
func (e *readErrors) addError(err error) {
	if err != nil && !slices.Contains(e.Unread, err.Error()) {
		e.Unread = append(e.Unread, err.Error())
	}
}

// printReport prints a report and its read errors, and returns the error that selects the exit code.
func (s *session) printReport(r report, e readErrors, findings bool) error {
	s.print(r)
	for _, unread := range e.Unread {
		s.progress.Linef("%s %s", screen.Warning("could not read:"), unread)
	}
	switch {
	case len(e.Unread) > 0:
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
