// Package yamltext parses YAML that a person wrote, and quotes the line that does not parse.
package yamltext

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxQuoted is how many characters of a line an error shows.
const maxQuoted = 100

var (
	parserPrefix = regexp.MustCompile(`^.*?yaml: (line \d+: )?`)
	duplicateKey = regexp.MustCompile(`unmarshal errors:\s+line \d+: (.*)`)
	blankLine    = regexp.MustCompile(`^\s*(#|$)`)
	// keyLine matches a line with a key that has only plain spaces before it and after its colon.
	keyLine = regexp.MustCompile(`^ *[^\pZ].*:\s`)
)

// Documents parses a YAML stream, and leaves out the empty documents.
func Documents(text string) (documents []*yaml.Node, err error) {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		if len(document.Content) > 0 && document.Content[0].ShortTag() != "!!null" {
			documents = append(documents, &document)
		}
	}
}

// Parse returns parse(text). If that fails, the error gives the number of the offending line, counted
// from firstLine, and quotes it, so that a tab or a no-break space can be seen.
func Parse[T any](text string, firstLine int, parse func(string) (T, error)) (T, error) {
	result, err := parse(text)
	if err == nil {
		return result, nil
	}
	problem := func(lines []string) string {
		// The parser treats a position on its first line as unknown, so the text starts on the second.
		_, err := parse("\n" + strings.Join(lines, ""))
		if err == nil {
			return ""
		}
		if match := duplicateKey.FindStringSubmatch(err.Error()); match != nil {
			return match[1]
		}
		return err.Error()
	}
	lines := strings.SplitAfter(UnixNewlines(strings.TrimPrefix(text, "\ufeff")), "\n")
	i, message := locate(lines, problem)
	return result, fmt.Errorf("line %d: %.200s, in %s; check the indentation (spaces, not tabs), brackets and quotes there",
		firstLine+i, parserPrefix.ReplaceAllString(message, ""), quote(lines[i]))
}

// UnixNewlines replaces the other line breaks that editors write.
func UnixNewlines(text string) string {
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
}

// locate returns the index of the offending line, and what is wrong with it. The parser's own line number is
// often absent, or that of the enclosing block, so locate finds the fewest lines that fail as the whole text does.
func locate(lines []string, problem func([]string) string) (int, string) {
	shortest := func(n int, message string) int {
		return sort.Search(n-1, func(i int) bool { return problem(lines[:i+1]) == message })
	}
	message := problem(lines)
	i := shortest(len(lines), message)

	// A quote that was left open runs on to the next quote, and the parser fails only there.
	if before := problem(lines[:i]); strings.HasSuffix(before, "found unexpected end of stream") {
		return shortest(i, before), "a quote is not closed"
	}
	// A line with a broken key reads as plain text, and the parser fails only at the next line that has a key.
	previous := i - 1
	for previous >= 0 && blankLine.MatchString(lines[previous]) {
		previous--
	}
	if previous >= 0 && !keyLine.MatchString(lines[previous]) && problem(lines[i:i+1]) == "" &&
		(strings.Contains(message, "mapping values are not allowed") || strings.Contains(lines[previous], "\u00a0")) {
		return previous, "expected a key, a colon and a space"
	}
	return i, message
}

// quote shortens a long line to its start, or to the part around its first invisible character.
func quote(line string) string {
	runes := []rune(strings.TrimSuffix(line, "\n"))
	if len(runes) <= maxQuoted {
		return fmt.Sprintf("%q", strings.TrimSuffix(line, "\n"))
	}
	start := max(0, slices.IndexFunc(runes, func(r rune) bool { return !strconv.IsPrint(r) })-maxQuoted/2)
	return fmt.Sprintf("%.*q (part of a long line)", maxQuoted, string(runes[start:]))
}
