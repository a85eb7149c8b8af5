// Package v1alpha1 defines the Site, a group of nodes in one location. They share
// pod ranges, an address for the API server and a kube-proxy DaemonSet.
//
// +kubebuilder:object:generate=true
// +groupName=mooring.dev
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

var (
	// GroupVersion is the API group and version of Site.
	GroupVersion = schema.GroupVersion{Group: "mooring.dev", Version: "v1alpha1"}
	// SiteResource is the resource, for dynamic clients.
	SiteResource = GroupVersion.WithResource("sites")
)

// AddToScheme registers Site and SiteList.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &Site{}, &SiteList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
