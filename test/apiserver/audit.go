package apiserver

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path"
	"slices"
	"time"

	"github.com/mooring-dev/mooring/test/expect"
)

const (
	auditLogFile    = "audit.log"
	auditPolicyFile = "audit-policy.yaml"

	// A watch is logged when it starts, and anything else when it ends.
	auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: None, users: ["system:apiserver"]}
  - {level: Metadata, verbs: [watch], omitStages: [ResponseComplete]}
  - {level: Metadata, omitStages: [ResponseStarted]}
`
)

// Request is one request that the API server answered.
type Request struct {
	Time        time.Time
	User        string
	UserAgent   string
	Verb        string
	Resource    string // empty for paths such as /version
	Subresource string
	Namespace   string
	Name        string
	URI         string
	Code        int
	DryRun      bool
}

// IsWrite reports whether the request tried to change something, whatever the outcome. A dry run is not a write.
func (r Request) IsWrite() bool {
	return !r.DryRun && slices.Contains([]string{"create", "update", "patch", "delete", "deletecollection"}, r.Verb)
}

func (r Request) String() string {
	return fmt.Sprintf("%s %s by %s: %d", r.Verb, path.Join(r.Resource, r.Namespace, r.Name, r.Subresource), r.User, r.Code)
}

// Requests is a part of the audit log, oldest first.
type Requests []Request

// Where keeps the requests that match.
func (rs Requests) Where(match func(Request) bool) Requests {
	return slices.DeleteFunc(slices.Clone(rs), func(r Request) bool { return !match(r) })
}

// Writes keeps the requests that tried to change something.
func (rs Requests) Writes() Requests { return rs.Where(Request.IsWrite) }

// By keeps the requests of these users.
func (rs Requests) By(users ...string) Requests {
	return rs.Where(func(r Request) bool { return slices.Contains(users, r.User) })
}

// To keeps the requests for these resources, such as "nodes", with their subresources.
func (rs Requests) To(resources ...string) Requests {
	return rs.Where(func(r Request) bool { return slices.Contains(resources, r.Resource) })
}

// Mark is a place in the audit log. The zero value is its start.
type Mark int64

// Mark returns the present end of the audit log.
func (s *Server) Mark() Mark {
	info, err := os.Stat(s.path(auditLogFile))
	if err != nil {
		return 0 // nothing has been logged yet, or auditing is off, which RequestsSince reports
	}
	return Mark(info.Size())
}

// RequestsSince returns what the server has answered since the mark. The server must be running.
func (s *Server) RequestsSince(ctx context.Context, mark Mark) (Requests, error) {
	if !s.audited {
		return nil, errors.New("this API server was started with NoAudit")
	}
	// Send a request with a unique marker and read the log up to it, which shows that earlier requests have been written.
	marker := rand.Text()
	if err := s.Client.Discovery().RESTClient().Get().AbsPath("/version").Param("marker", marker).Do(ctx).Error(); err != nil {
		return nil, err
	}
	var requests Requests
	err := expect.Wait(ctx, "the audit log", func(context.Context) (err error) {
		requests, err = readAudit(s.path(auditLogFile), mark, marker)
		return err
	})
	return requests, err
}

func (s *Server) auditFlags() []string {
	if !s.audited {
		return nil
	}
	return []string{
		"--audit-policy-file=" + s.path(auditPolicyFile), "--audit-log-path=" + s.path(auditLogFile),
		"--audit-log-maxsize=100000", // in MB: rotation would invalidate marks
	}
}

type auditEvent struct {
	RequestURI, Verb, UserAgent string
	StageTimestamp              time.Time
	User                        struct{ Username string }
	ObjectRef                   struct{ Resource, Subresource, Namespace, Name string }
	ResponseStatus              struct{ Code int }
}

func readAudit(name string, mark Mark, marker string) (Requests, error) {
	log, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	// A mark can fall inside a line that was being written. Skipping from the byte before it to the end of
	// that line drops the fragment, and nothing else.
	if _, err := log.Seek(max(0, int64(mark)-1), io.SeekStart); err != nil {
		return nil, err
	}
	lines := bufio.NewReader(log)
	if mark > 0 {
		if _, err := lines.ReadBytes('\n'); err != nil {
			return nil, err
		}
	}
	var requests Requests
	for events := json.NewDecoder(lines); ; {
		var event auditEvent
		if err := events.Decode(&event); err != nil {
			return nil, err
		}
		uri, err := url.ParseRequestURI(event.RequestURI)
		if err != nil {
			return nil, err
		}
		query := uri.Query()
		if query.Get("marker") == marker {
			return requests, nil
		}
		requests = append(requests, Request{
			Time: event.StageTimestamp, User: event.User.Username, UserAgent: event.UserAgent, Verb: event.Verb,
			Resource: event.ObjectRef.Resource, Subresource: event.ObjectRef.Subresource,
			Namespace: event.ObjectRef.Namespace, Name: event.ObjectRef.Name,
			URI: event.RequestURI, Code: event.ResponseStatus.Code, DryRun: query.Has("dryRun"),
		})
	}
}
