package api

import (
	"errors"
	"testing"

	"golang.org/x/crypto/bcrypt"
)

func TestAMethodWithNoRuleIsRefused(t *testing.T) {
	c := &call{method: &method{name: "/etcdserverpb.KV/AddedLater"}}
	if err := new(access).admit(c, nil); !errors.Is(err, errNoRule) {
		t.Errorf("got %v", err)
	}
}

// An unknown user takes as long as a wrong password only if bcrypt gets as far as comparing.
func TestTheDecoyCostsWhatAPasswordDoes(t *testing.T) {
	decoy := newPasswords(5).decoy
	if cost, err := bcrypt.Cost(decoy); cost != 5 || err != nil {
		t.Errorf("cost %d, %v", cost, err)
	}
	if err := bcrypt.CompareHashAndPassword(decoy, nil); !errors.Is(err, bcrypt.ErrMismatchedHashAndPassword) {
		t.Errorf("got %v", err)
	}
}
