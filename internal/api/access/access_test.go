package access

import (
	"errors"
	"testing"

	"golang.org/x/crypto/bcrypt"
)

func TestAMethodWithNoRuleIsRefused(t *testing.T) {
	if _, err := new(Guard).Admit(t.Context(), nil, RuleFor("/etcdserverpb.KV/AddedLater"), false, nil, nil); !errors.Is(err, ErrNoRule) {
		t.Errorf("got %v", err)
	}
}

// An unknown user takes as long as a wrong password only if bcrypt gets as far as comparing.
func TestTheDecoyCostsWhatAPasswordDoes(t *testing.T) {
	decoy := NewPasswords(5, nil).decoy
	if cost, err := bcrypt.Cost(decoy); cost != 5 || err != nil {
		t.Errorf("cost %d, %v", cost, err)
	}
	if err := bcrypt.CompareHashAndPassword(decoy, nil); !errors.Is(err, bcrypt.ErrMismatchedHashAndPassword) {
		t.Errorf("got %v", err)
	}
}
