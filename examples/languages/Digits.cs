// Classifies handwritten digits on an urgent stream. A callback completes the Task that is awaited.
// Run it in the project's folder.

using System;
using System.Linq;
using System.Runtime.InteropServices;
using System.Threading;
using System.Threading.Tasks;

/// <summary>Owns a handle of any type.</summary>
sealed class Handle : SafeHandle
{
    public Handle() : base(IntPtr.Zero, true) { }
    public override bool IsInvalid => handle == IntPtr.Zero;
    protected override bool ReleaseHandle() => Headrace.hr_release(handle) == 0;
}

static class Headrace
{
    // The first members of hr_stream_options, which are all that a binding has to declare.
    public struct StreamOptions { public IntPtr Size; public int Priority, NonBlocking; }
    public struct Binding { [MarshalAs(Utf8)] public string Name; public IntPtr Value; public Handle Tensor; }
    delegate void Callback(IntPtr user, IntPtr status);

    const string Library = "headrace_c";
    const UnmanagedType Utf8 = UnmanagedType.LPUTF8Str;
    [DllImport(Library)] public static extern int hr_release(IntPtr handle);
    [DllImport(Library)] static extern IntPtr hr_status_message(IntPtr status);
    [DllImport(Library)] static extern IntPtr hr_loop_create(out Handle loop);
    [DllImport(Library)] static extern IntPtr hr_loop_on_ready(Handle loop, Handle future, Callback callback, IntPtr user);
    [DllImport(Library)] static extern IntPtr hr_loop_run(Handle loop, long timeoutNs, out IntPtr called);
    [DllImport(Library)] public static extern IntPtr hr_context_create(
        [MarshalAs(Utf8)] string device, IntPtr options, out Handle context);
    [DllImport(Library)] public static extern IntPtr hr_stream_create(
        Handle context, ref StreamOptions options, out Handle stream);
    [DllImport(Library)] public static extern IntPtr hr_tensor_load([MarshalAs(Utf8)] string path, out Handle tensor);
    [DllImport(Library)] public static extern IntPtr hr_tensor_data(Handle tensor, out IntPtr data, out IntPtr bytes);
    [DllImport(Library)] public static extern IntPtr hr_executable_load_onnx(
        [MarshalAs(Utf8)] string path, Handle context, IntPtr loadOptions, IntPtr compileOptions, out Handle model);
    [DllImport(Library)] public static extern IntPtr hr_executable_run_async(
        Handle model, Handle stream, ref Binding feed, IntPtr feedCount, IntPtr options, out Handle run);
    [DllImport(Library)] public static extern IntPtr hr_run_results(Handle run, out Handle results);
    [DllImport(Library)] public static extern IntPtr hr_results_at(Handle results, IntPtr index, out Handle tensor);

    static Exception Failure(IntPtr status) =>
        new InvalidOperationException(Marshal.PtrToStringUTF8(hr_status_message(status)));

    public static void Check(IntPtr status)
    {
        if (status == IntPtr.Zero) return;
        try { throw Failure(status); } finally { hr_release(status); }
    }

    // One managed thread runs all callbacks. Mono could not exit if Headrace's own threads did.
    static readonly Handle Loop;
    static Headrace()
    {
        Check(hr_loop_create(out Loop));
        new Thread(() =>
        {
            IntPtr called;
            while (true) Check(hr_loop_run(Loop, 100 * 1000 * 1000, out called));
        }) { IsBackground = true }.Start();
    }

    // In a static field, so that the garbage collector keeps it while Headrace may call it.
    static readonly Callback Complete = (user, status) =>
    {
        GCHandle root = GCHandle.FromIntPtr(user);
        var source = (TaskCompletionSource<bool>)root.Target;
        root.Free();
        if (status == IntPtr.Zero) source.SetResult(true); else source.SetException(Failure(status));
    };

    /// <summary>Any future of Headrace's as a Task.</summary>
    public static Task AsTask(this Handle future)
    {
        var source = new TaskCompletionSource<bool>(TaskCreationOptions.RunContinuationsAsynchronously);
        GCHandle root = GCHandle.Alloc(source);
        IntPtr status = hr_loop_on_ready(Loop, future, Complete, GCHandle.ToIntPtr(root));
        if (status != IntPtr.Zero) root.Free();
        Check(status);
        return source.Task;
    }
}

static class Digits
{
    static async Task<int> ClassifyAsync(Handle model, Handle stream, Handle pixels)
    {
        Handle run, results, tensor;
        IntPtr data, bytes;
        var feed = new Headrace.Binding { Name = "pixels", Tensor = pixels };
        Headrace.Check(Headrace.hr_executable_run_async(model, stream, ref feed, (IntPtr)1, IntPtr.Zero, out run));
        using (run)
        {
            await run.AsTask();  // The caller's thread is free meanwhile.
            Headrace.Check(Headrace.hr_run_results(run, out results));
        }
        using (results) Headrace.Check(Headrace.hr_results_at(results, IntPtr.Zero, out tensor));
        using (tensor)
        {
            Headrace.Check(Headrace.hr_tensor_data(tensor, out data, out bytes));
            var scores = new float[10];
            Marshal.Copy(data, scores, 0, scores.Length);
            return Array.IndexOf(scores, scores.Max());
        }
    }

    static void Main()
    {
        Handle context, urgent, model, pixels;
        var priority = new Headrace.StreamOptions { Priority = -1 };
        priority.Size = (IntPtr)Marshal.SizeOf(priority);
        Headrace.Check(Headrace.hr_context_create("cpu", IntPtr.Zero, out context));
        Headrace.Check(Headrace.hr_stream_create(context, ref priority, out urgent));
        Headrace.Check(Headrace.hr_executable_load_onnx("demo/digits.onnx", context, IntPtr.Zero, IntPtr.Zero, out model));
        Headrace.Check(Headrace.hr_tensor_load("demo/test_images.npy", out pixels));
        using (context) using (urgent) using (model) using (pixels)
            Console.WriteLine($"The first digit is a {ClassifyAsync(model, urgent, pixels).Result}");
    }
}
