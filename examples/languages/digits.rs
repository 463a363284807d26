//! Classifies handwritten digits on an urgent stream, and hears of the result through a closure.
//! Run it in the project's folder.

use std::error::Error;
use std::ffi::{c_void, CStr, CString};
use std::os::raw::c_char;
use std::ptr::{null, null_mut};
use std::sync::mpsc;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;
type Raw = *mut c_void;

/// The first members of `hr_stream_options`, which are all that a binding has to declare.
#[repr(C)]
struct StreamOptions {
    struct_size: usize,
    priority: i32,
    non_blocking: i32,
}

#[repr(C)]
struct Binding {
    name: *const c_char,
    value: Raw,
    tensor: Raw,
}

#[link(name = "headrace_c")]
extern "C" {
    fn hr_release(handle: Raw) -> i32;
    fn hr_status_message(status: Raw) -> *const c_char;
    fn hr_context_create(device: *const c_char, options: *const c_void, context: &mut Raw) -> Raw;
    fn hr_stream_create(context: Raw, options: &StreamOptions, stream: &mut Raw) -> Raw;
    fn hr_tensor_load(path: *const c_char, tensor: &mut Raw) -> Raw;
    fn hr_tensor_data(tensor: Raw, data: &mut Raw, bytes: &mut usize) -> Raw;
    fn hr_executable_load_onnx(
        path: *const c_char,
        context: Raw,
        load_options: *const c_void,
        compile_options: *const c_void,
        model: &mut Raw,
    ) -> Raw;
    fn hr_executable_run_async(
        model: Raw,
        stream: Raw,
        feeds: *const Binding,
        feed_count: usize,
        options: *const c_void,
        run: &mut Raw,
    ) -> Raw;
    fn hr_run_results(run: Raw, results: &mut Raw) -> Raw;
    fn hr_results_at(results: Raw, index: usize, tensor: &mut Raw) -> Raw;
    fn hr_future_on_ready(future: Raw, callback: extern "C" fn(Raw, Raw), user: Raw) -> Raw;
}

/// Owns a handle of any type.
struct Handle(Raw);

// Any thread may use any handle.
unsafe impl Send for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        unsafe { hr_release(self.0) };
    }
}

fn outcome(status: Raw) -> Result<()> {
    if status.is_null() {
        return Ok(());
    }
    Err(unsafe { CStr::from_ptr(hr_status_message(status)) }.to_string_lossy().into())
}

fn check(status: Raw) -> Result<()> {
    outcome(Handle(status).0)
}

/// Calls a function whose last parameter gives a new handle.
fn make(function: impl FnOnce(&mut Raw) -> Raw) -> Result<Handle> {
    let mut raw = null_mut();
    check(function(&mut raw)).map(|()| Handle(raw))
}

/// Calls the closure on one of Headrace's threads, once the future is ready.
fn on_ready<F: FnOnce(Result<()>) + Send + 'static>(future: &Handle, closure: F) -> Result<()> {
    extern "C" fn call<F: FnOnce(Result<()>)>(user: Raw, status: Raw) {
        (unsafe { Box::from_raw(user.cast::<F>()) })(outcome(status));
    }
    let user = Box::into_raw(Box::new(closure));
    let queued = check(unsafe { hr_future_on_ready(future.0, call::<F>, user.cast()) });
    if queued.is_err() {
        drop(unsafe { Box::from_raw(user) });
    }
    queued
}

fn first_digit(scores: &Handle) -> Result<usize> {
    let (mut data, mut bytes) = (null_mut(), 0);
    check(unsafe { hr_tensor_data(scores.0, &mut data, &mut bytes) })?;
    let scores = unsafe { std::slice::from_raw_parts(data.cast::<f32>(), bytes / 4) };
    Ok((0..10).max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap())
}

fn main() -> Result<()> {
    let [cpu, onnx, npy, input] = ["cpu", "demo/digits.onnx", "demo/test_images.npy", "pixels"]
        .map(|text| CString::new(text).unwrap());
    let struct_size = std::mem::size_of::<StreamOptions>();
    let priority = StreamOptions { struct_size, priority: -1, non_blocking: 0 };
    let context = make(|out| unsafe { hr_context_create(cpu.as_ptr(), null(), out) })?;
    let urgent = make(|out| unsafe { hr_stream_create(context.0, &priority, out) })?;
    let pixels = make(|out| unsafe { hr_tensor_load(npy.as_ptr(), out) })?;
    let model = make(|out| unsafe {
        hr_executable_load_onnx(onnx.as_ptr(), context.0, null(), null(), out)
    })?;

    let feed = Binding { name: input.as_ptr(), value: null_mut(), tensor: pixels.0 };
    let run =
        make(|out| unsafe { hr_executable_run_async(model.0, urgent.0, &feed, 1, null(), out) })?;
    let results = make(|out| unsafe { hr_run_results(run.0, out) })?;
    let scores = make(|out| unsafe { hr_results_at(results.0, 0, out) })?;
    let (sender, receiver) = mpsc::channel();
    on_ready(&run, move |ended| drop(sender.send(ended.and_then(|()| first_digit(&scores)))))?;

    // The run is under way, and this thread is free.
    println!("The first digit is a {}", receiver.recv()??);
    Ok(())
}
