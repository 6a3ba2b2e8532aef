//! Files of several code objects, which may share names.

use hsa_object::{ErrorKind, Library};

use crate::containers::{compressed, offload_binary};
use crate::{MI250X, assert_refused, file, isas};

/// The two bundles of twins.hip, as they are and compressed.
fn libraries() -> [Library; 2] {
    let bundles = ["formats/twins_1.hipfb", "formats/twins_2.hipfb"].map(file);
    let packed = bundles.each_ref().map(|bundle| compressed(2, 0, bundle));
    [bundles, packed].map(|parts| Library::select(&parts.concat(), &isas(&[MI250X]), 6).unwrap())
}

#[test]
fn a_name_with_two_definitions_is_ambiguous_and_each_can_be_reached() {
    for library in libraries() {
        for name in ["fill", "look_up"] {
            let choices = [0, 1].map(|bundle| format!("{name}(int*)@{bundle}"));
            let phrases = ["ambiguous", &choices[0], &choices[1]];
            assert_refused(library.find_kernel(name), ErrorKind::NotFound, &phrases);
            for (bundle, choice) in choices.iter().enumerate() {
                assert_eq!(library.find_kernel(choice).unwrap().0, bundle);
            }
        }
        assert_refused(
            library.find_kernel("_ZL4fillPi"),
            ErrorKind::NotFound,
            &["ambiguous"],
        );
        assert_eq!(library.find_kernel("_ZL4fillPi@1").unwrap().0, 1);
        assert!(library.find_kernel("fill@2").is_err());

        for name in ["settings::level", "own_limit", "where"] {
            assert_refused(library.find_variable(name), ErrorKind::NotFound, &["@1"]);
        }
        assert_eq!(library.find_variable("level@1").unwrap().0, 1);
    }
}

#[test]
fn copies_of_one_definition_are_not_ambiguous() {
    for library in libraries() {
        for name in ["prime", "prime<int>", "_Z5primeIiEvPT_", "clear"] {
            assert_eq!(library.find_kernel(name).expect(name).0, 0);
        }
        let (_, limit) = library.find_variable("shared_limit").unwrap();
        assert_eq!(limit.demangled_name(), "settings::shared_limit");
    }
}

#[test]
fn copies_of_assembly_that_states_no_size_are_not_ambiguous() {
    let once = offload_binary(1, "gfx90a", &file("formats/bare.hsaco"));
    let library = Library::select(&once.repeat(2), &isas(&[MI250X]), 6).unwrap();
    assert_eq!(library.code_object_count(), 2);
    assert_eq!(library.find_kernel("bare").unwrap().0, 0);
}

#[test]
fn constants_are_not_writable_even_if_they_hold_addresses() {
    let [library, _] = libraries();
    let writable = ["level@0", "own_limit@0", "where@0"]
        .map(|name| library.find_variable(name).unwrap().1.is_writable());
    assert_eq!(writable, [true, false, false]);
}

#[test]
fn a_compressed_code_object_is_expanded_when_it_is_asked_for() {
    let [plain, packed] = libraries();
    assert_eq!(packed.code_object_count(), 2);
    let second = packed.code_object(1).unwrap();
    assert_eq!(second.bytes(), plain.code_object(1).unwrap().bytes());
    // The library holds no expanded copy to share.
    let again = packed.code_object(1).unwrap();
    assert_ne!(second.bytes().as_ptr(), again.bytes().as_ptr());
}
