package cli

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"strings"

	"golang.org/x/term"

	"github.com/mooring-dev/mooring/internal/cli/screen"
)

// confirm calls show and asks the question, unless yes is set. It returns nil only if the command may go ahead.
// Without a terminal it refuses, because piped input may have been meant for another program.
func (s *session) confirm(ctx context.Context, yes bool, show func(*screen.Printer), question string) error {
	if yes {
		return nil
	}
	show(s.progress)
	if in, isFile := s.streams.In.(*os.File); !isFile || !term.IsTerminal(int(in.Fd())) {
		s.progress.Linef("Nothing was changed, because there is no terminal to ask at. To go ahead, pass --yes.")
		return errFindings
	}
	fmt.Fprint(s.streams.Err, question+" [y/N] ")
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(s.streams.In).ReadString('\n') // a read error counts as "no"
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	}
	s.progress.Linef("Nothing was changed.")
	return errFindings
}
