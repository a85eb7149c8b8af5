package plan

import (
	"fmt"
	"maps"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/mooring-dev/mooring/api"
	"github.com/mooring-dev/mooring/api/v1alpha1"
)

// Site is a stored Site.
type Site struct {
	v1alpha1.Site
	// Unreadable is set if the spec does not decode.
	Unreadable error
}

// SiteFrom decodes one Site by itself, so that one that does not decode cannot fail a whole list.
func SiteFrom(u *unstructured.Unstructured) *Site {
	s := &Site{}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, &s.Site); err != nil {
		rest := maps.Clone(u.Object)
		delete(rest, "spec")
		s = &Site{Unreadable: fmt.Errorf("spec: %w", err)}
		_ = runtime.DefaultUnstructuredConverter.FromUnstructured(rest, &s.Site) // only the API server and the coordinator write the rest
	}
	s.ManagedFields = nil
	return s
}

// SameIntent reports whether two versions of a Site ask for the same thing. It ignores
// most of the status, which changes often and must not make a new Snapshot.
func (s *Site) SameIntent(other *Site) bool { return sameIntent(&s.Site, &other.Site) }

func sameSpec(s, other *v1alpha1.Site) bool {
	return s.UID == other.UID && s.Generation == other.Generation && s.DeletionTimestamp.Equal(other.DeletionTimestamp)
}

func sameIntent(s, other *v1alpha1.Site) bool {
	return sameSpec(s, other) &&
		isPaused(s.Annotations) == isPaused(other.Annotations) &&
		s.Annotations[api.AnnotationApprove] == other.Annotations[api.AnnotationApprove] &&
		s.Annotations[api.AnnotationRetry] == other.Annotations[api.AnnotationRetry] &&
		stateOf(s.Status.Rollout.Move) == stateOf(other.Status.Rollout.Move) &&
		addressRecordOf(s) == addressRecordOf(other)
}

// addressRecord is the part of the status that decides the addresses in mooring-state.
type addressRecord struct {
	inUse, lastGoodRevision string
	failed                  bool
}

func addressRecordOf(s *v1alpha1.Site) addressRecord {
	record := addressRecord{inUse: s.Status.APIServer, failed: s.Status.Rollout.Failed != nil}
	if good := s.Status.Rollout.LastGood; good != nil {
		record.lastGoodRevision = good.Revision
	}
	return record
}

// DaemonSetError returns the error that the status reports for the Site's DaemonSet, or "".
func (s *Site) DaemonSetError() string {
	ready := meta.FindStatusCondition(s.Status.Conditions, string(v1alpha1.ConditionReady))
	if ready == nil || ready.Reason != string(v1alpha1.ReasonDaemonSetRefused) || ready.ObservedGeneration != s.Generation {
		return ""
	}
	return strings.TrimPrefix(ready.Message, daemonSetRefusedPrefix)
}
