package docs_test

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mooring-dev/mooring/test/expect"
)

var (
	codeSpan     = regexp.MustCompile("`[^`]*`")
	inlineLink   = regexp.MustCompile(`\[([^\]]*)\]\(([^)\s]+)[^)]*\)`)
	linkLabel    = regexp.MustCompile(`^\[([^\]]+)\]: +(\S+)`)
	heading      = regexp.MustCompile(`^#{1,6} +(.*)`)
	htmlAnchor   = regexp.MustCompile(`<a (?:id|name)="([^"]+)"`)
	notInAnchors = regexp.MustCompile(`[^\pL\pN _-]`)
	pageInSource = regexp.MustCompile(`\bdocs/[a-z-]+\.md(#[\w-]+)?`)
)

func TestLinks(t *testing.T) {
	pages := readPages(t)
	for _, p := range pages {
		for _, l := range p.prose {
			text := codeSpan.ReplaceAllString(l.text, "")
			for _, link := range append(inlineLink.FindAllStringSubmatch(text, -1), linkLabel.FindAllStringSubmatch(text, -1)...) {
				target := link[2]
				switch {
				case strings.Contains(target, ":"):
					continue
				case strings.HasPrefix(target, "#"):
					target = p.path + target
				default:
					target = path.Join(path.Dir(p.path), target)
				}
				if err := follow(pages, target); err != nil {
					t.Errorf("%s:%d: %v", p.path, l.number, err)
				}
			}
		}
	}
}

// Messages, alerts and comments send their readers to the manual too.
func TestReferencesInSources(t *testing.T) {
	pages := readPages(t)
	expect.Must(t, fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case slices.Contains([]string{".git", "bin", "dist"}, name):
			return fs.SkipDir
		case !entry.Type().IsRegular():
			return nil
		}
		text, err := os.ReadFile(filepath.Join(root, name))
		for _, target := range pageInSource.FindAllString(string(text), -1) {
			if err := follow(pages, target); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
		return err
	}))
}

func TestAnchors(t *testing.T) {
	got := parsePage("", "# `agent run`: what's [next](x.md)?\n```sh\n# a comment\n```\n## Twice\n## Twice\n<a id=\"by-hand\"></a>").anchors()
	if want := []string{"agent-run-whats-next", "twice", "twice-1", "by-hand"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func follow(pages map[string]page, target string) error {
	name, anchor, _ := strings.Cut(target, "#")
	if _, err := os.Stat(filepath.Join(root, name)); err != nil {
		return fmt.Errorf("%s does not exist", name)
	}
	if p, ok := pages[name]; ok && anchor != "" && !slices.Contains(p.anchors(), anchor) {
		return fmt.Errorf("%s has no heading for #%s", name, anchor)
	}
	return nil
}

// anchors names the headings as GitHub does.
func (p page) anchors() []string {
	var anchors []string
	seen := map[string]int{}
	for _, l := range p.prose {
		if match := heading.FindStringSubmatch(l.text); match != nil {
			title := inlineLink.ReplaceAllString(strings.TrimSpace(match[1]), "$1")
			anchor := strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(title), ""), " ", "-")
			if seen[anchor]++; seen[anchor] > 1 {
				anchor = fmt.Sprintf("%s-%d", anchor, seen[anchor]-1)
			}
			anchors = append(anchors, anchor)
		}
		for _, match := range htmlAnchor.FindAllStringSubmatch(l.text, -1) {
			anchors = append(anchors, match[1])
		}
	}
	return anchors
}
