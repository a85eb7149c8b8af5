package script

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"regexp"
	"strings"
)

// UserDataLimit is the size limit on AWS, which is the smallest among the large clouds.
const UserDataLimit = 16 << 10

// The script is embedded as gzip and base64, so nothing that the user typed can be read as YAML.
const (
	userDataHead = `#cloud-config
write_files:
- path: /usr/local/sbin/mooring-bootstrap
  permissions: "0700"
  encoding: gz+b64
  content: `
	userDataTail = `
runcmd: [/usr/local/sbin/mooring-bootstrap]
`
	// joinOnlyStubs replaces the help, downloads and reset commands, which user data leaves out.
	joinOnlyStubs = `usage() { die "use the script from --format script for this"; }
list_downloads() { usage; }
reset_machine() { usage; }
`
)

var (
	// commentOrIndent is safe as long as no string in the .bash files holds "# ", and no here-document relies on indentation.
	commentOrIndent = regexp.MustCompile(`(?m)^ *# .*\n| # .*$|^ +|^\n`)
	remedyLine      = regexp.MustCompile(`(?m) \\\n"[^"\n]*"$`)
)

// CloudInit returns user data that installs the script and runs it. To fit [UserDataLimit], it strips the
// comments and every command but join. If that is still too large, as with a long CA certificate, it strips the preflight remedies too.
func (s Settings) CloudInit() (string, error) {
	settings, err := s.assignments()
	if err != nil {
		return "", err
	}
	head := commentOrIndent.ReplaceAllString(prologue, "") + settings + joinOnlyStubs
	body := commentOrIndent.ReplaceAllString(bashFiles("machine", "preflight", "install", "join", "main"), "")
	if userData := asUserData(head + body); len(userData) <= UserDataLimit {
		return userData, nil
	}
	return asUserData(head + remedyLine.ReplaceAllString(body, "")), nil
}

func asUserData(script string) string {
	var packed bytes.Buffer
	zip, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression) // the level is valid, and writes to a buffer cannot fail
	// Base64 and Bash have different character frequencies, so the certificate compresses better in a block of its own.
	for piece := range strings.SplitAfterSeq(script, " CERTIFICATE-----") {
		_, _ = zip.Write([]byte(piece))
		_ = zip.Flush()
	}
	_ = zip.Close()
	return userDataHead + base64.StdEncoding.EncodeToString(packed.Bytes()) + userDataTail
}
